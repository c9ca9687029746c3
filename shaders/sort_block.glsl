// A bitonic sort of each `span` elements, of which the first `kept` stay. An invocation holds eight of them.
// Positions settle ties, so equals keep their order and the padding comes last.
#include "lib/sorting.glsl"

const int HELD = 8;
const int GROUP = int(gl_WorkGroupSize.x) * int(gl_WorkGroupSize.y) * int(gl_WorkGroupSize.z);

ivec2 held[HELD];  // key and position
shared ivec4 offered[HELD / 2 * GROUP];

bool comes_before(ivec2 a, ivec2 b) { return mix(a.x < b.x, a.y < b.y, a.x == b.x); }

// Order each two elements whose numbers differ in these bits.
void order_own(int bits) {
  EACH(low, HELD) {
    int high = low ^ bits;
    if (high < low) continue;
    ivec2 a = held[low], b = held[high];
    bvec2 swaps = bvec2(comes_before(b, a));
    held[low] = mix(a, b, swaps);
    held[high] = mix(b, a, swaps);
  }
}

// The same between two invocations. If `mirrored`, one's first element meets the other's last.
void order_with(int bits, bool mirrored) {
  int own = int(gl_LocalInvocationIndex), partner = own ^ bits;
  barrier();
  EACH(pair, HELD / 2) offered[pair * GROUP + own] = ivec4(held[2 * pair], held[2 * pair + 1]);
  barrier();
  EACH(pair, HELD / 2) {
    ivec4 others = offered[pair * GROUP + partner];
    EACH(side, 2) {
      int number = mirrored ? HELD - 1 - 2 * pair - side : 2 * pair + side;
      ivec2 other = side == 0 ? others.xy : others.zw;
      held[number] = mix(held[number], other, bvec2(comes_before(other, held[number]) == own < partner));
    }
  }
}

void main() {
  int workers = span / HELD, worker = invocation_number() & workers - 1;
  Index at = unravel(invocation_number() >> findLSB(workers), counts, AXES, FASTEST_AXIS);
  int first = at[AXIS] * span + worker * HELD;
  EACH(quad, HELD / 4) {
    ivec4 keys = keys_of(load4_x(with_axis(at, AXIS, first + 4 * quad), AXIS));
    EACH_LANE(lane) {
      int position = first + 4 * quad + lane;
      held[4 * quad + lane] = ivec2(mix(LAST, keys[lane], position < row_length), position);
    }
  }

  order_own(1);
  order_own(3), order_own(1);
  order_own(7), order_own(2), order_own(1);
  for (int merged = 2; merged <= workers; merged *= 2) {
    order_with(merged - 1, true);
    for (int bit = merged / 4; bit > 0; bit /= 2) order_with(bit, false);
    order_own(4), order_own(2), order_own(1);
  }

  if (!is_inside(at, counts)) return;
  EACH(quad, HELD / 4) {
    int place = worker * HELD + 4 * quad;
    ivec4 keys, positions;
    EACH_LANE(lane) keys[lane] = held[4 * quad + lane].x, positions[lane] = held[4 * quad + lane].y;
    Index target = with_axis(at, AXIS, at[AXIS] * kept + place);
    if (place < kept && target[AXIS] < next_positions_size[AXIS]) keep4(target, AXIS, keys, positions);
  }
}
