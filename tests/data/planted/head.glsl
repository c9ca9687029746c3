#version 450
// What each planted shader starts with. A case begins at its title, `//: title`, which may end in its local size and
// its groups; the default is 4 groups of 64. `// HERE` marks the line that the finding must name. In the mended twin,
// the text after `// right:` takes the place of its line.
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_shuffle_relative : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_memory_scope_semantics : require
layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(binding = 0) coherent buffer Result { float y[]; };  // 200, and random at the start
layout(binding = 1) readonly buffer Input { float x[]; };  // 200, normal
layout(binding = 2) coherent buffer Counts { uint counts[]; };  // 16 zeros
layout(binding = 3) readonly buffer Ids { int ids[]; };  // 200, from 0 to 16
layout(binding = 4, rgba32f) coherent uniform image2D picture;  // 10 by 6
layout(binding = 5) uniform sampler2D source;  // 10 by 6
layout(push_constant) uniform Sizes { int n; };  // 200
#define gid int(gl_GlobalInvocationID.x)
#define lid int(gl_LocalInvocationID.x)
#define group int(gl_WorkGroupID.x)
#define pos ivec2(gl_GlobalInvocationID.xy)
float padded(int i) { return i >= 0 && i < n ? x[i] : 0.0; }
