/* Where vLLM's problems differ from transformers'. */
#include "checkpoint.h"

#include <criterion/criterion.h>

static void expect_vllm(void)
{
    expected_engine = NV4_VLLM;
}

TestSuite(engines, .init = expect_vllm);

Test(engines, vllm_runs_fused_layers_only_fused)
{
    add_modelopt("a.q_proj", 64, 32);
    add_modelopt("a.k_proj", 32, 32);
    add_modelopt("a.v_proj", 32, 32);
    add_modelopt("a.o_proj", 32, 64);
    add_tensor("a.o_proj.bias", "BF16", "32");
    add_modelopt("m.gate_proj", 96, 32);
    add_modelopt("m.up_proj", 96, 32);
    add_modelopt("lm_head", 100, 32);
    write_checkpoint("{\"num_attention_heads\":4,\"num_key_value_heads\":2}");
    expect_problems(2, 1,
                    "gemm:n=64,k=32,segments=32+16+16 gemm:n=32,k=32 gemm:n=32,k=32,bias=1 dual:n=48,k=32 "
                    "gemm:n=64,k=32");
    write_text("config.json", "{\"hidden_act\":\"mish\"}");
    expect_report(1, 1, "n=192,k=32,input=bf16,segments=96+96,constant_weights=1\n");
}

Test(engines, vllm_has_a_segment_for_each_part_of_a_layer)
{
    add_modelopt("a.qkv_proj", 128, 32);
    add_modelopt("b.q_a_proj", 48, 32);
    add_modelopt("b.kv_a_proj_with_mqa", 24, 32);
    add_modelopt("c.in_proj_qkv", 16 + 16 + 40, 32);
    add_modelopt("c.in_proj_z", 40, 32);
    add_modelopt("c.in_proj_b", 4, 32);
    add_modelopt("c.in_proj_a", 4, 32);
    add_modelopt("d.in_proj", 2 * 64 + 2 * 16 + 2, 32);
    add_modelopt("d.out_proj", 32, 64);
    write_checkpoint("{\"num_attention_heads\":4,\"num_key_value_heads\":2,\"n_groups\":1,\"ssm_state_size\":16}");
    expect_problems(1, 1,
                    "gemm:n=128,k=32,segments=64+32+32 gemm:n=128,k=32,segments=64+32+32,norm=rms "
                    "gemm:n=72,k=32,segments=48+24 gemm:n=72,k=32,segments=48+24,norm=rms "
                    "gemm:n=112,k=32,segments=16+16+40+40 gemm:n=112,k=32,segments=16+16+40+40,norm=rms "
                    "gemm:n=8,k=32,segments=4+4 gemm:n=8,k=32,segments=4+4,norm=rms "
                    "gemm:n=162,k=32,segments=64+64+16+16+2 gemm:n=162,k=32,segments=64+64+16+16+2,norm=rms "
                    "gemm:n=32,k=64 gemm:n=32,k=64,residual=1");
}

Test(engines, vllm_takes_in_norms_and_residuals_on_one_gpu)
{
    add_modelopt("m.gate_proj", 64, 32);
    add_modelopt("m.up_proj", 64, 32);
    add_modelopt("m.down_proj", 32, 64);
    write_checkpoint("{\"model_type\":\"gemma3_text\"}");
    expect_problems(1, 1, "dual:n=64,k=32 dual:n=64,k=32,norm=rms_plus_one gemm:n=32,k=64 gemm:n=32,k=64,residual=1");
    expect_problems(2, 1, "dual:n=32,k=32 gemm:n=32,k=32");
}

Test(engines, vllm_holds_gate_and_up_in_one_tensor)
{
    add_experts("m.experts", 4, "w1", "w3", "w2", 32, 64);
    add_modelopt("s.gate_up_proj", 2 * 12, 32);
    write_checkpoint("{\"num_experts_per_tok\":2}");
    expect_problems(1, 2,
                    "moe:hidden=32,inter=64,experts=2,topk=2,global_experts=4,up_expert_stride=2048,"
                    "up_scale_expert_stride=256 dual:n=12,k=32,scale_alignment=8 "
                    "dual:n=12,k=32,scale_alignment=8,norm=rms");
}

Test(engines, by_default_both_are_served_and_a_layer_counts_once)
{
    expected_engine = NV4_ANY_ENGINE;
    add_experts("m.experts", 2, "w1", "w3", "w2", 32, 64);
    add_modelopt("s.up_proj", 48, 32);
    write_checkpoint("{\"hidden_act\":\"relu2\",\"num_experts_per_tok\":2}");
    expect_problems(1, 1,
                    "moe:hidden=32,inter=64,experts=2,topk=2,activation=relu2 "
                    "moe:hidden=32,inter=64,experts=2,topk=2,activation=relu2,constant_weights=1 "
                    "moe:hidden=32,inter=64,experts=2,topk=2,activation=relu2,up_expert_stride=2048,"
                    "up_scale_expert_stride=256,constant_weights=1 "
                    "gemm:n=48,k=32 gemm:n=48,k=32,constant_weights=1 gemm:n=48,k=32,activation=relu2");
    expect_report(1, 1, "input=bf16\n       1 x s.up_proj\n");
}
