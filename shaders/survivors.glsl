// Greedy suppression. A work group walks one class's boxes from the best down, and each that is kept strikes out others.
#include "lib/alarm.glsl"
#include "lib/math.glsl"

shared uint alive[WORDS];  // a bit for each place in the order. Each word has one invocation that writes it.

Index entry(int place) { return Index(place, int(group_id().y), int(group_id().z), 0); }

// Its lower corner, then its upper one.
vec4 box_at(int place) {
  vec4 box = load4_boxes(Index(0, load_order(entry(place)), int(group_id().z), 0), 0);
  if (CENTRED) box = vec4(box.xy - box.zw / 2.0, box.xy + box.zw / 2.0);
  return vec4(min(box.xy, box.zw), max(box.xy, box.zw));
}

float area(vec2 low, vec2 high) { return max(high.x - low.x, 0.0) * max(high.y - low.y, 0.0); }

bool overlaps(vec4 a, vec4 b) {
  float common_area = area(max(a.xy, b.xy), min(a.zw, b.zw));
  return common_area > 0.0 && divide(common_area, area(a.xy, a.zw) + area(b.xy, b.zw) - common_area) > overlap;
}

void main() {
  int count = scores_size[0], words = (count + 31) / 32, own = int(gl_LocalInvocationIndex);
  for (int word = own; word < words; word += GROUP_SIZE) {
    uint bits = 0u;
    for (int bit = 0; bit < min(32, count - 32 * word); ++bit) {
      if (!HAS_LEAST || load_scores(entry(32 * word + bit)) > least_score) bits |= 1u << bit;
    }
    alive[word] = bits;
  }
  barrier();
  int place = 0, kept = 0;
  while (place < count && kept < most) {
    uint ahead = alive[place / 32] >> place % 32;
    if (ahead == 0u) {
      place = (place / 32 + 1) * 32;
      continue;
    }
    place += findLSB(ahead);
    barrier();
    vec4 box = box_at(place);
    for (int word = own; word < words; word += GROUP_SIZE) {
      for (uint bits = word < place / 32 ? 0u : alive[word]; bits != 0u; bits &= bits - 1u) {
        int other = 32 * word + findLSB(bits);
        if (other > place && overlaps(box, box_at(other))) alive[word] &= ~(1u << other % 32);
      }
    }
    barrier();
    ++place, ++kept;
  }
  int at = own;
  for (; at < count; at += GROUP_SIZE) store_out(entry(at), at < place ? int(alive[at / 32] >> at % 32 & 1u) : 0);
  if (at < count || place < count && kept < most) raise_alarm(0);  // the driver has ended a loop
}
