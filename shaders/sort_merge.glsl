// Merge each WAYS sorted runs of `span` elements, and keep the first `kept`.
// An invocation finds its element's new place by counting, in each run, those that come before it.
#include "lib/sorting.glsl"

#define EACH_WAY(way) EACH(way, WAYS - 1)

void main() {
  Index at = unravel(invocation_number(), counts, AXES, FASTEST_AXIS);
  if (!is_inside(at, counts)) return;
  int key = load_keys(at), position = load_positions(at);
  int run = int(uint(at[AXIS]) / uint(span)), group = run / WAYS;

  int starts[WAYS - 1], ends[WAYS - 1], reached[WAYS - 1];
  EACH_WAY(way) {
    reached[way] = starts[way] = (group * WAYS + (run + 1 + way) % WAYS) * span;
    ends[way] = min(starts[way] + span, row_length);
  }
  // The searches take their steps together, so that their loads overlap.
  for (int step = 1 << findMSB(span); step > 0; step >>= 1) EACH_WAY(way) {
    int probe = reached[way] + step - 1, other = load_keys(with_axis(at, AXIS, probe));
    bool comes_before = mix(other < key, other <= key, probe < at[AXIS]);
    reached[way] += mix(0, step, all(bvec2(comes_before, probe < ends[way])));
  }

  int place = at[AXIS] - run * span;
  EACH_WAY(way) place += reached[way] - starts[way];
  at[AXIS] = group * kept + place;
  if (place < kept && at[AXIS] < next_positions_size[AXIS]) keep(at, key, position);
}
