int ravelled(ivec4 at, ivec4 sizes) { return ((at.w * sizes.z + at.z) * sizes.y + at.y) * sizes.x + at.x; }
ivec4 unravelled(int i, ivec4 sizes) { return i / ivec4(1, sizes.x, sizes.x * sizes.y, sizes.x * sizes.y * sizes.z) % sizes; }
