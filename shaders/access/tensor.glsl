#define HAS_$x
#define ${x}_IS_FLOAT $is_float
#define ${x}_T $scalar
#define ${x}_T4 $vector
