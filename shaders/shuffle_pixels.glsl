// Channels become blocks of BLOCK x BLOCK pixels, or the INVERSE.
x_T compute(Index at) {
  const uint SIDE = uint(BLOCK), AREA = SIDE * SIDE;
  uvec2 pixel = uvec2(at[0], at[1]);
  uint channel = uint(at[2]);
  if (INVERSE) {
    uint channels = uint(x_size[2]), within = CHANNELS_FIRST ? channel % AREA : channel / channels;
    pixel = pixel * SIDE + uvec2(within % SIDE, within / SIDE);
    channel = CHANNELS_FIRST ? channel / AREA : channel - within * channels;
  } else {
    uint within = pixel.y % SIDE * SIDE + pixel.x % SIDE;
    pixel /= SIDE;
    channel = CHANNELS_FIRST ? channel * AREA + within : within * uint(out_size[2]) + channel;
  }
  at[0] = int(pixel.x), at[1] = int(pixel.y), at[2] = int(channel);
  return load_x(at);
}

#include "lib/each_element.glsl"
