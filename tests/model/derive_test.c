/* Sound checkpoints, and the problems that they give. */
#include "checkpoint.h"

#include <criterion/criterion.h>
#include <stdio.h>

#define WEIGHTS "model.safetensors"
#define SILU "\"hidden_act\":\"silu\""

static void add_dense_model(void (*add)(const char *layer, int rows, int k))
{
    add("model.layers.0.self_attn.q_proj", 512, 384);
    add("model.layers.0.self_attn.k_proj", 128, 384);
    add("model.layers.0.self_attn.v_proj", 128, 384);
    add("model.layers.0.self_attn.o_proj", 384, 512);
    add("model.layers.0.mlp.gate_proj", 1280, 384);
    add("model.layers.0.mlp.up_proj", 1280, 384);
    add("model.layers.0.mlp.down_proj", 384, 1280);
    add("model.layers.10.mlp.down_proj", 384, 1280);
    add_tensor("model.norm.weight", "BF16", "384");
    add_tensor("lm_head.weight", "BF16", "1000,384");
}

static void check_dense_model(void)
{
    write_checkpoint("{" SILU ",\"num_attention_heads\":8,\"num_key_value_heads\":2,\"hidden_size\":999,"
                     "\"quantization_config\":{\"transform_config\":{}}}");
    expect_problems(1, 1,
                    "gemm:n=512,k=384 gemm:n=128,k=384 gemm:n=768,k=384,segments=512+128+128 gemm:n=384,k=512 "
                    "gemm:n=1280,k=384 dual:n=1280,k=384 gemm:n=384,k=1280");
    expect_problems(2, 1,
                    "gemm:n=256,k=384 gemm:n=64,k=384 gemm:n=384,k=384,segments=256+64+64 gemm:n=384,k=256 "
                    "gemm:n=640,k=384 dual:n=640,k=384 gemm:n=384,k=640");
    expect_problems(8, 1,
                    "gemm:n=64,k=384 gemm:n=192,k=384,segments=64+64+64 gemm:n=384,k=64 "
                    "gemm:n=160,k=384 dual:n=160,k=384 gemm:n=384,k=160");
    expect_report(1, 1, "2 x model.layers.*.mlp.down_proj\n");
    expect_report(1, 1, "skipped: not quantised (BF16)\n       1 x lm_head\n");
    expect_refusal(5, 1, WEIGHTS, "2 KV heads, which 5 ranks cannot share");
    expect_refusal(16, 1, WEIGHTS, "8 heads, which 16 ranks cannot share");
}

Test(derive, a_dense_modelopt_model)
{
    add_dense_model(add_modelopt);
    check_dense_model();
}

Test(derive, a_dense_compressed_tensors_model)
{
    add_dense_model(add_compressed);
    check_dense_model();
}

Test(derive, the_type_and_the_token_range)
{
    add_modelopt("a.o_proj", 32, 64);
    write_checkpoint("{\"torch_dtype\":\"float32\",\"text_config\":{\"dtype\":\"float16\"}}");
    expect_report(1, 1, "gemm:m=1..64,n=32,k=64,input=fp16,constant_weights=1\n");
    write_text("config.json", "{\"torch_dtype\":\"float32\"}");
    expect_report(1, 1, "gemm:m=1..64,n=32,k=64,input=bf16,constant_weights=1\n");
}

Test(derive, a_bias_is_left_out_of_a_split_along_k)
{
    add_modelopt("a.q_proj", 64, 32);
    add_tensor("a.q_proj.bias", "BF16", "64");
    add_modelopt("a.o_proj", 32, 64);
    add_tensor("a.o_proj.bias", "BF16", "32");
    write_checkpoint("{\"num_attention_heads\":2}");
    expect_problems(1, 1, "gemm:n=64,k=32,bias=1 gemm:n=32,k=64,bias=1");
    expect_problems(2, 1, "gemm:n=32,k=32,bias=1 gemm:n=32,k=32");
}

Test(derive, projections_that_are_stored_fused)
{
    add_modelopt("a.qkv_proj", (8 + 2 * 2) * 32, 64);
    add_modelopt("m.gate_up_proj", 1024, 64);
    write_checkpoint("{" SILU ",\"swiglu_limit\":10.0,\"num_attention_heads\":8,\"num_key_value_heads\":2}");
    expect_problems(1, 1, "gemm:n=384,k=64 gemm:n=1024,k=64");
    expected_engine = NV4_ANY_ENGINE;
    expect_problems(
        8, 1,
        "gemm:n=96,k=64 gemm:n=96,k=64,constant_weights=1 gemm:n=96,k=64,segments=32+32+32,constant_weights=1 "
        "gemm:n=128,k=64 gemm:n=128,k=64,constant_weights=1 "
        "dual:n=64,k=64,activation=silu_clamp dual:n=64,k=64,activation=silu_clamp,constant_weights=1");
}

Test(derive, global_layers_have_their_own_heads_and_no_values)
{
    add_modelopt("l.5.q_proj", 8 * 64, 32);
    add_modelopt("l.5.k_proj", 2 * 64, 32);
    write_checkpoint("{\"num_attention_heads\":8,\"num_key_value_heads\":8,\"num_global_key_value_heads\":2,"
                     "\"global_head_dim\":64}");
    expect_problems(8, 1, "gemm:n=64,k=32 gemm:n=128,k=32,segments=64+64");
}

Test(derive, nothing_is_fused_across_formats)
{
    add_modelopt("a.q_proj", 64, 32);
    add_modelopt("a.k_proj", 64, 32);
    add_tensor("a.v_proj.weight", "F8_E4M3", "64,32");
    add_tensor("a.v_proj.weight_scale", "F32", "");
    add_modelopt("m.up_proj", 128, 32);
    add_tensor("m.gate_proj.weight", "BF16", "128,32");
    write_checkpoint("{" SILU "}");
    expect_problems(1, 1, "gemm:n=64,k=32 gemm:n=128,k=32");
    expect_report(1, 1, "skipped: FP8 (F8_E4M3)\n       1 x a.v_proj\n");
}

Test(derive, latent_attention_and_shared_experts_under_a_config_that_says_fp8)
{
    add_modelopt("l.3.self_attn.q_a_proj", 48, 64);
    add_modelopt("l.3.self_attn.kv_b_proj", 8 * 80, 32);
    add_modelopt("l.3.mlp.shared_experts.gate_proj", 256, 64);
    add_modelopt("l.3.mlp.shared_experts.up_proj", 256, 64);
    add_experts("l.3.mlp.experts", 12, "gate_proj", "up_proj", "down_proj", 64, 128);
    write_checkpoint("{" SILU ",\"num_attention_heads\":8,\"n_routed_experts\":12,\"num_experts_per_tok\":3,"
                     "\"quantization_config\":{\"quant_method\":\"fp8\"}}");
    expect_problems(8, 1,
                    "gemm:n=48,k=64 gemm:n=80,k=32 gemm:n=32,k=64 dual:n=32,k=64 "
                    "moe:hidden=64,inter=16,experts=12,topk=3");
}

Test(derive, experts_under_text_config)
{
    add_experts("model.language_model.layers.0.experts", 16, "w1", "w3", "w2", 64, 704);
    write_checkpoint("{\"hidden_act\":\"relu2\",\"text_config\":{\"hidden_activation\":\"gelu_pytorch_tanh\","
                     "\"num_experts\":16,\"top_k_experts\":8},\"vision_config\":{\"num_experts\":1}}");
    expect_problems(1, 1, "moe:hidden=64,inter=704,experts=16,topk=8,activation=gelu_tanh");
    expect_problems(4, 1, "moe:hidden=64,inter=176,experts=16,topk=8,activation=gelu_tanh");
    expect_refusal(8, 1, WEIGHTS, "gives 88, which cuts a scale block of 16; for this layer --tp may be 1, 2, 4, 11");
    expect_problems(8, 8, "moe:hidden=64,inter=704,experts=2,topk=8,activation=gelu_tanh");
    expect_problems(8, 2, "moe:hidden=64,inter=176,experts=8,topk=8,activation=gelu_tanh");
    expect_problems(1, 3,
                    "moe:hidden=64,inter=704,experts=5,topk=8,activation=gelu_tanh "
                    "moe:hidden=64,inter=704,experts=6,topk=8,activation=gelu_tanh");
    expect_refusal(1, 32, WEIGHTS, "would leave ranks with none");
}

Test(derive, a_hybrid_with_ungated_latent_experts_and_a_bare_infinity)
{
    add_modelopt("b.0.mixer.in_proj", 2 * 256 + 2 * 2 * 16 + 8, 128);
    add_tensor("b.0.mixer.conv1d.weight", "BF16", "320,1,4");
    add_modelopt("b.1.mixer.fc1_latent_proj", 32, 128);
    add_modelopt("b.1.mixer.shared_experts.up_proj", 512, 128);
    add_experts("b.1.mixer.experts", 4, NULL, "up_proj", "down_proj", 32, 2688);
    write_checkpoint("{\"mlp_hidden_act\":\"relu2\",\"mamba_hidden_act\":\"silu\",\"n_groups\":2,\"ssm_state_size\":16,"
                     "\"time_step_limit\":[0.0,Infinity],\"n_routed_experts\":4,\"num_experts_per_tok\":2}");
    expect_problems(8, 1,
                    "gemm:n=97,k=128 gemm:n=32,k=128 gemm:n=64,k=128 "
                    "moe:hidden=32,inter=336,experts=4,topk=2,gated=0,activation=relu2");
}

static void add_stack(const char *names[3], const char *values_shape, const char *scales_shape)
{
    add_tensor(names[0], "U8", values_shape);
    add_tensor(names[1], "F8_E4M3", scales_shape);
    add_tensor(names[2], "F32", "6");
}

#define MODULE(name) ((const char *[]){name ".weight", name ".weight_scale", name ".weight_scale_2"})
#define PARAMETER(name) ((const char *[]){name, name "_weight_scale", name "_weight_scale_2"})

Test(derive, stacked_experts_in_each_spelling)
{
    add_stack(MODULE("l.0.experts.gate_proj"), "6,96,32", "6,96,4");
    add_stack(MODULE("l.0.experts.up_proj"), "6,96,32", "6,96,4");
    add_stack(MODULE("l.0.experts.down_proj"), "6,64,48", "6,64,6");
    add_stack(PARAMETER("l.1.experts.gate_up_proj"), "6,192,32", "6,192,4");
    add_stack(PARAMETER("l.1.experts.down_proj"), "6,64,48", "6,64,6");
    add_stack(PARAMETER("l.2.experts.gate_up_proj"), "6,32,192", "6,4,192");
    add_stack(PARAMETER("l.2.experts.down_proj"), "6,48,64", "6,6,64");
    write_checkpoint("{" SILU ",\"num_local_experts\":99,\"num_experts_per_tok\":2}");
    expect_problems(2, 1, "moe:hidden=64,inter=48,experts=6,topk=2");
    expect_report(2, 1, "3 x l.*.experts (MoE layer)");
    expect_report(2, 1, "the headers hold 6 experts and the config states 99; taking 6");
}

Test(derive, experts_that_one_call_cannot_run_are_listed)
{
    add_modelopt("o_proj", 32, 32);
    add_experts("a.experts", 2, "w1", "w3", "w2", 32, 64);
    add_tensor("a.experts.1.w2.bias", "BF16", "32");
    add_experts("b.experts", 1, "w1", "w3", "w2", 32, 64);
    add_modelopt("b.experts.1.w2", 32, 128);
    add_experts("c.experts", 1, "w1", "w3", "w2", 32, 64);
    add_experts("d.experts", 1, "w1", "w3", "w2", 32, 64);
    add_modelopt("d.experts.0.w4", 32, 32);
    add_experts("e.experts", 1, "gate", "up", "down", 32, 64);
    add_tensor("f.weight", "U8", "32,16");
    write_checkpoint("{\"hidden_act\":\"mish\",\"num_experts_per_tok\":1}");
    expect_problems(1, 1, "gemm:n=32,k=32");
    expect_report(1, 1, "warning: left out: only some of the experts' projections have biases");
    expect_report(1, 1, "warning: left out: the experts differ in shape");
    expect_report(1, 1, "warning: left out: no kernel has the config's activation (mish)");
    expect_report(1, 1, "warning: left out: the experts have a projection that is neither gate, up nor down");
    expect_report(1, 1, "warning: left out: the experts lack a matching gate and up");
    expect_report(1, 1, "warning: left out: another format (U8)\n       1 x f\n");
}

Test(derive, each_architectures_keys_and_epilogue)
{
    static const char *const cases[][2] = {
        {"\"moe_k\":2,\"moe_num_experts\":4", ""},
        {"\"moe_topk\":[2,2]", ""},
        {"\"num_experts_per_token\":2", ""},
        {"\"ffn_config\":{\"moe_top_k\":2}", ""},
        {"\"thinker_config\":{\"text_config\":{\"num_experts_per_tok\":2}}", ""},
        {"\"moe_k\":2,\"hidden_act\":\"gelu\"", ",activation=gelu"},
        {"\"moe_k\":2,\"text_config\":{\"hidden_act\":\"swigluoai\",\"swiglu_limit\":7}", ",activation=swiglu_oai"},
        {"\"moe_k\":2,\"swiglu_alpha\":1.7,\"swiglu_limit\":7", ",activation=swiglu_oai"},
        {"\"moe_k\":2,\"model_type\":\"gpt_oss\"", ",activation=swiglu_oai,interleaved=1"},
        {"\"moe_k\":2,\"model_type\":\"llama4\"", ",route_weights=input"},
        {"\"moe_top_k\":2,\"swiglu_limits\":[0,7]", ",activation=swiglustep"},
        {"\"moe_top_k\":2,\"swiglu_limits\":[7,0],\"swiglu_limits_shared\":[7,7]", ""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char config[200], problem[200];
        snprintf(config, sizeof config, "{%s}", cases[i][0]);
        snprintf(problem, sizeof problem, "moe:hidden=32,inter=64,experts=4,topk=2%s", cases[i][1]);
        add_experts("model.layers.1.experts", 4, "w1", "w3", "w2", 32, 64);
        write_checkpoint(config);
        expect_problems(1, 1, problem);
    }
}

Test(derive, a_vision_tower_is_whole_and_has_its_own_activation)
{
    add_modelopt("visual.0.mlp.gate_proj", 64, 32);
    add_modelopt("visual.0.mlp.up_proj", 64, 32);
    write_checkpoint("{" SILU ",\"vision_config\":{\"hidden_act\":\"gelu\"}}");
    expect_problems(2, 1, "gemm:n=64,k=32 dual:n=64,k=32,activation=gelu");
}

Test(derive, layers_outside_the_usual_pattern)
{
    add_modelopt("x.mystery", 48, 32);
    add_modelopt("model.vision_tower.0.q_proj", 72, 32);
    add_modelopt("lm_head", 1001, 32);
    write_checkpoint("{}");
    expect_problems(2, 1, "gemm:n=48,k=32 gemm:n=72,k=32 gemm:n=512,k=32");
    expect_report(2, 1, "note: kept whole, since the name does not tell how --tp splits it\n       1 x x.mystery\n");
}
