layout(binding = $binding) $access buffer ${x}_Elements { $element ${x}_elements[]; };
layout(binding = $binding) $access buffer ${x}_Quads { $quad ${x}_quads[]; };
