#include "kernels/finish.h"

_Static_assert(offsetof(nv4_call, alpha) == offsetof(nv4_call, clamp_limit) + sizeof(float), "one patch brings both");

void nv4_describe_finish(nv4_kernel_spec *kernel, nv4_finish_params *ready, const nv4_step *step)
{
    nv4_values *values = &kernel->values;
    nv4_set_number(values, "gated", nv4_has(&step->gate));
    nv4_set_number(values, "segments", step->segment_count);
    nv4_set_number(values, "applies_route_weights", step->applies_route_weights);
    nv4_set_number(values, "has_bias", nv4_has(&step->bias));
    nv4_set_number(values, "has_residual", nv4_has(&step->residual));
    nv4_set_number(values, "bias_row_stride", step->bias.values.strides.row);
    nv4_set_number(values, "bias_batch_stride", step->bias.values.strides.batch);
    const char *result_type = nv4_has_fp4_output(step) ? "fp32" : step->output.format->name; /* quantised from that */
    nv4_set_word(values, "bias_type", nv4_has(&step->bias) ? step->bias.format->name : result_type);
    nv4_set_word(values, "activation", step->activation->name);
    nv4_set_word(values, "output_type", result_type);

    nv4_finish_params_offsets(values, nv4_offset_in(kernel, ready));
    for (int i = 0; i < step->segment_count; i++)
        ready->segment_ends[i] = (uint32_t)step->segment_ends[i];
    nv4_bind_global_scales(kernel, ready->segment_scales, &step->weights, step->segment_count);
    nv4_bind_global_scales(kernel, &ready->gate_scale, &step->gate, 1);
    nv4_bind_array(kernel, &ready->bias, &step->bias.values);
    nv4_bind_array(kernel, &ready->gate_bias, &step->gate_bias.values);
    nv4_bind_array(kernel, &ready->residual, &step->residual.values);
    nv4_bind(kernel, &ready->clamp_limit, offsetof(nv4_call, clamp_limit), 0);
}
