// An invocation takes a run of `span` elements, and keeps the first KEPT of them in order by insertion.
// Equals keep their order, or reverse it if LAST_WINS.
#include "lib/sorting.glsl"

const int QUADS_IN_FLIGHT = 4;

int best_keys[KEPT], best_positions[KEPT];

// Of the slots, `filled` are in use.
void insert(int key, int position, int filled, bool is_real) {
  bool passes[KEPT];
  EACH(slot, KEPT) {
    bool is_better = LAST_WINS ? key <= best_keys[slot] : key < best_keys[slot];
    passes[slot] = all(bvec2(is_real, any(bvec2(is_better, slot >= filled))));
  }
  [[unroll]] for (int slot = KEPT - 1; slot >= 0; --slot) {
    int above = max(slot - 1, 0);
    bool is_pushed = slot > 0 && passes[above];
    best_keys[slot] = mix(mix(best_keys[slot], key, passes[slot]), best_keys[above], is_pushed);
    best_positions[slot] = mix(mix(best_positions[slot], position, passes[slot]), best_positions[above], is_pushed);
  }
}

void main() {
  Index at;
  if (!find_own(at)) return;
  int first = at[AXIS] * span, count = min(span, row_length - first);
  EACH(slot, KEPT) best_keys[slot] = best_positions[slot] = 0;

  for (int done = 0; done < count; done += 4 * QUADS_IN_FLIGHT) EACH(quad, QUADS_IN_FLIGHT) {
    int seen = done + 4 * quad;
    Index source = with_axis(at, AXIS, first + seen);
#ifdef HAS_keys
    ivec4 keys = load4_keys(source, AXIS), positions = load4_positions(source, AXIS);
#else
    x_T4 values = load4_x(source, AXIS);
    ivec4 keys, positions = first + seen + LANES;
    EACH_LANE(lane) keys[lane] = key_of(values[lane]);
#endif
    EACH_LANE(lane) insert(keys[lane], positions[lane], seen + lane, seen + lane < count);
  }

  at[AXIS] *= KEPT;
  if (KEPT == 1) {
    store_result(at, result_for(at, best_keys[0], best_positions[0]));
    store_next_positions(at, best_positions[0]);
  }
  EACH(quad, KEPT / 4) {
    Index target = plus(at, along(AXIS, 4 * quad));
    if (target[AXIS] >= next_positions_size[AXIS]) return;
    Results results;
    ivec4 positions;
    EACH_LANE(lane) {
      positions[lane] = best_positions[min(4 * quad + lane, KEPT - 1)];
      results[lane] = result_for(at, best_keys[min(4 * quad + lane, KEPT - 1)], positions[lane]);
    }
    store4_result(target, AXIS, results);
    store4_next_positions(target, AXIS, positions);
  }
}
