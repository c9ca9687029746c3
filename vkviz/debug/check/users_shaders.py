"""What the user's own shaders need of a target."""

from collections.abc import Iterable

from vkviz.debug.check.limits import dispatch_excesses
from vkviz.debug.check.targets import Target
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.verdict import Report
from vkviz.executorch.geometry import GpuCall
from vkviz_runtime.errors import NodeError, RejectedError
from vkviz_runtime.kernel.user_dispatch import UserKernel, assemble_user
from vkviz_runtime.kernel.user_module import UserModule
from vkviz_runtime.spirv.constants import UndefinedSizeError
from vkviz_runtime.trace.limits import BOUNDLESS


def shader_findings(call: GpuCall, module: UserModule, target: Target) -> Report:
    node, inputs = call.node, [each for each in call.operands if each]
    assert node.shader
    try:
        assembled, grid = assemble_user(
            UserKernel(module, node.shader, call.results, inputs, call.operator.attributes, None), BOUNDLESS
        )
    except UndefinedSizeError as error:
        return Report([], [f"{module.path.name} at {node.name}, in which {error}."])
    except RejectedError as error:
        raise NodeError(node.name, node.op, str(error)) from error
    sizes = grid.groups, grid.local_size, assembled.shader.shared_bytes, len(assembled.arguments.push)
    report = Report(excess.finding(node.name, node.op, node.outputs[0]) for excess in dispatch_excesses(target, *sizes))
    return Report.joined(
        [report, feature_findings(module.interface.features, module.path.name, target, node.name, node.op)]
    )


def feature_findings(features: Iterable[str], shader: str, target: Target, node: str, op: str) -> Report:
    report = Report([])
    for feature in features:
        if feature not in target.facts:
            report.unjudged.append(f"{feature}, which {shader} needs and no target states.")
        elif target.facts[feature] is False:
            message = f"{shader} needs {feature}, and {target.name} does not guarantee that."
            advice = "a form of the shader that does without it, such as one with 32-bit types."
            report.append(Finding(Kind.LIMIT, Severity.ERROR, node, op, message, advice))
    return report
