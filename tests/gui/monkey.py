"""Random clicks, drags and keys. It aims at what the window shows, and waits for none of its work."""

import subprocess

KEYS = ["F1", "F2", "F3", "F5", "F5", "F8", "F9", "F10", "F10", "Delete", "Escape", "Return", "Tab", "o"]
CHORDS = ["shift+F5", "shift+F10", *(f"ctrl+{key}" for key in "12345671234567zzyxcvvakulrsdefn")]
TEXTS = ["2", "-1", "0", "7", "n, 4", "[1,2]", "2,2", "0.5", "nan", "1e99", "x_0", "a.json", "~b", "é%s##", "add", ""]
OPERATORS = ["input", "add", "mul", "cat", "split", "conv", "custom", "max", "resh", "matm", "sum", "norm", "zzzz"]
PAUSE = "sleep", 0.1


def act_at_random(seen, choose, samples):
    places = {name: place for name, place in sorted(seen["places"].items()) if name in seen["visible"]}

    def somewhere(*starts):
        """On a thing whose name starts so, or else anywhere."""
        names = [name for name in places if name.startswith(starts)]
        left, top, width, height = places[choose.choice(names)] if names else (0, 0, 1280, 800)
        x, y = round(left + choose.random() * width), round(top + choose.random() * height)
        return "mousemove", min(max(x, 0), 1279), min(max(y, 0), 799), *PAUSE

    def pressed(keys):
        *held, key = keys.split("+")
        return ("keydown", *held, *PAUSE, "key", key, *PAUSE, "keyup", *held) if held else ("key", key, *PAUSE)

    def typed(text):
        return "type", "--args", 1, "--delay", 30, "--", text, *PAUSE, *pressed(choose.choice(["Return"] * 3 + ["Tab"]))

    def dragged(*starts):
        held = choose.choice([[], [], [], ["shift"]])
        meanwhile = pressed(choose.choice(KEYS)) if choose.random() < 0.1 else ()
        drag = *somewhere(*starts), "mousedown", 1, *PAUSE, *somewhere(*starts), *meanwhile, "mouseup", 1, *PAUSE
        return *(("keydown", *held) if held else ()), *drag, *(("keyup", *held) if held else ())

    click, boxes = ("click", 1, *PAUSE), ("box ", "result ", "operand ")
    below = "mousemove_relative", 10, choose.randrange(20, choose.choice([100, 300])), *PAUSE
    if seen["asking"] or seen["picking"] or "start.open" in places:
        name = choose.choice([*samples, *TEXTS[-6:]])
        moves = {(*somewhere("question.", "picker.", "start."), *click): 3, pressed("Escape"): 1}
        moves[typed(name)] = 4 * seen["picking"]
    else:
        moves = {
            (*somewhere(), "click", choose.choice([1, 1, 3])): 6,
            (*somewhere(""), *click): 14,
            (*somewhere("tensor.", "packing.", "groups.", "cost.", "profiler.", "shader.", "stepper."), *click): 14,
            (
                *somewhere(*boxes, "dispatches."),
                "click",
                "--repeat",
                choose.choice([1, 1, 2]),
                choose.choice([1, 1, 3]),
            ): 14,
            (*somewhere("toolbar.", "graph.", "edit.", "shapes.fill", "tensor.e"), *click, *below, *click): 8,
            ("mousemove", choose.randrange(10, 310), 10, *PAUSE, *click, *below, *click): 6,
            (*somewhere("edit.", "shapes.", "groups.local", "source.text"), *click, *typed(choose.choice(TEXTS))): 8,
            (*somewhere("graph.canvas"), *pressed("a"), *PAUSE, *typed(choose.choice(OPERATORS))): 4,
            (*somewhere(), "click", "--repeat", choose.randrange(1, 9), "--delay", 20, choose.choice([4, 5])): 5,
            dragged(*boxes): 6,
            dragged("shapes.dim", "tensor.", "graph.canvas"): 4,
            dragged(): 3,
            pressed(choose.choice(KEYS)): 12,
            pressed(choose.choice(CHORDS)): 18,
            pressed("ctrl+o"): 3,
        }
    (move,) = choose.choices(list(moves), list(moves.values()))
    subprocess.run(["xdotool", *map(str, move)], check=True)
