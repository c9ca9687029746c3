// The type in which a product is summed: floats, or with IN_INTEGERS exact int32. A Square is four Quads.
#if defined(Quad)  // included already
#elif defined(IN_INTEGERS)
#define Quad ivec4
#define Square ivec4[4]
#define NO_SUMS Square(ivec4(0), ivec4(0), ivec4(0), ivec4(0))

Square transposed(Square square) {
  Square result;
  EACH_LANE(line) EACH_LANE(lane) result[line][lane] = square[lane][line];
  return result;
}

void add_product(inout Square sums, Square left, Square right) {
  EACH_LANE(line) EACH_LANE(lane) sums[line] += left[lane] * right[line][lane];
}
#else
#define Quad vec4
#define Square mat4
#define NO_SUMS mat4(0.0)
#define transposed transpose
#define add_product(sums, left, right) sums += left * right
#endif
