"""A shader that is written as ExecuTorch's are gets its values and its grid with no binding."""

import pytest

import vkviz
from planting import buffer_shader, texture_shader
from support import normal
from vkviz.debug.shaders.stepping import GroupSteps

TEXTURE_METADATA = """
    struct TextureMetadata { ivec4 sizes; ivec3 limits; };
    layout(binding = 2) uniform OutBlock { TextureMetadata outp; };
    layout(binding = 3) uniform InBlock { TextureMetadata in_meta; };
    layout(constant_id = 3) const int out_layout = 0;"""
BUFFER_METADATA = """
    struct BufferMetadata { uvec4 sizes[2]; uvec4 dim_order[2]; uvec4 strides[2]; uvec2 ndim_numel; };
    layout(binding = 2) uniform OutBlock { BufferMetadata outp; };
    layout(binding = 3) uniform WeightBlock { BufferMetadata weight_meta; };
    layout(constant_id = 3) const int out_layout = 0;"""


def summed():
    graph = vkviz.Graph()
    graph.output(graph.input("x", (5, 6, 7)).sum(dims=(1,), keep=True, name="sum"))
    return graph.built()


def parameters(session):
    (dispatch,) = (each for each in session.plan.dispatches if each.node == "sum")
    return {**dispatch.parameters, **dispatch.constants}


@pytest.mark.parametrize(
    ("packing", "hashed", "limits"),
    [("width", 0x14102210, (2, 6, 5)), ("height", 0x14012210, (7, 2, 5)), ("channels", 0x14022210, (7, 6, 2))],
)
def test_the_metadata_of_textures(tmp_path, packing, hashed, limits):
    body = "imageStore(y, p, texelFetch(x, p % in_meta.limits, 0) + outp.sizes.x + out_layout);"
    shader = texture_shader(tmp_path, body, head=TEXTURE_METADATA)
    with vkviz.Session(summed(), storage="texture3d", packing=packing, shader={"sum": shader}) as session:
        given = parameters(session)
    assert (given["outp.sizes"], given["in_meta.limits"], given["out_layout"]) == ((7, 1, 5, 1), limits, hashed)


def test_the_metadata_of_buffers_is_also_there_while_stepping(tmp_path):
    numbers = "outp.ndim_numel.x, outp.ndim_numel.y, weight_meta.strides[0].z, weight_meta.dim_order[1].w"
    body = f"if (i < 35) y[i] = WATCH(float[]({numbers}, out_layout >> 16)[i % 5]) + 0 * t_weight[i];"
    shader = buffer_shader(tmp_path, body, ("t_weight",), head=BUFFER_METADATA)
    with vkviz.Session(summed(), shader={"sum": shader}) as session:
        session.run()
        assert session.tensor("sum").ravel()[:5].tolist() == [3, 35, 42, 7, 0x1110]
        watched = GroupSteps(session, session.plan.spans["sum"].start).watched(0)
        assert [each.value for each in watched[:2]] == [(3,), (35,)]


def test_a_softmax_gets_its_axes_and_four_workers_to_a_row(tmp_path):
    (path := tmp_path / "softmax.comp").write_text("""#version 450
        layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
        layout(binding = 0, rgba32f) uniform writeonly image3D tout;
        layout(constant_id = 4) const int reduce_dim = 0;
        layout(constant_id = 5) const int group_dim = 0;
        void main() { imageStore(tout, ivec3(gl_GlobalInvocationID), vec4(reduce_dim, group_dim, 0, 0)); }""")
    graph = vkviz.Graph()
    graph.output(graph.input("x", (9, 6, 7)).softmax(dim=1, name="softmax"))
    with vkviz.Session(graph, storage="texture3d", packing="width", shader={"softmax": path}) as session:
        (dispatch,) = (each for each in session.plan.dispatches if each.node == "softmax")
    assert dispatch.constants == {"reduce_dim": 1, "group_dim": 2}
    assert (dispatch.global_size, dispatch.local_size) == ((2, 1, 9), (1, 4, 4))


TRANSPOSITION = """#version 450
struct TextureMetadata { ivec4 sizes; ivec3 limits; ivec4 axis_map; int packed_dim; };
layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
layout(binding = 0, rgba32f) uniform writeonly image3D t_out;
layout(binding = 1) uniform sampler3D t_in;
layout(binding = 2) uniform OutBlock { TextureMetadata outp; };
layout(binding = 3) uniform InBlock { TextureMetadata inp; };
layout(constant_id = 3) const int out_layout = 0;

float element(ivec4 at) {
  int lane = at[inp.packed_dim] % 4, stacked = inp.axis_map.w;
  at[inp.packed_dim] /= 4;
  at[stacked] += at.w * inp.limits[stacked] / inp.sizes.w;
  return texelFetch(t_in, at.xyz, 0)[lane];
}

void main() {
  ivec4 at = ivec4(gl_GlobalInvocationID, 0);
  if (any(greaterThanEqual(at.xyz, outp.limits))) return;
  int stacked = out_layout >> 12 & 15, along = out_layout >> 16 & 15, lanes = out_layout >> 24 & 15;
  int slices = outp.limits[stacked] / outp.sizes.w;
  at.w = at[stacked] / slices;
  at[stacked] %= slices;
  at[along] *= lanes;
  vec4 texel = vec4(0);
  for (int lane = 0; lane < lanes && at[along] < outp.sizes[along]; ++lane, ++at[along]) texel[lane] = element(at.zyxw);
  imageStore(t_out, ivec3(gl_GlobalInvocationID), texel);
}
"""


@pytest.mark.parametrize("packing", ["width", "height", "channels"])
def test_one_shader_finds_every_element_in_any_packing(tmp_path, packing):
    (path := tmp_path / "transpose.comp").write_text(TRANSPOSITION)
    graph, x = vkviz.Graph(), normal(2, 5, 6, 7)
    graph.output(graph.input("x", x.shape).transpose(dim0=1, dim1=3, name="turned"))
    with vkviz.Session(graph, storage="texture3d", packing=packing, shader={"turned": path}) as session:
        assert session.plan.trace.users_dispatches
        assert (session.run({"x": x})["output_0"] == x.swapaxes(1, 3)).all()
