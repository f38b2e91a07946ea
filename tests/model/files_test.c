/* Finding a checkpoint's files, and refusing bad ones. */
#include "checkpoint.h"

#include <criterion/criterion.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define FIRST "model-00001-of-00002.safetensors"
#define SECOND "model-00002-of-00002.safetensors"
#define LFS_POINTER "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4000000\n"

static void write_empty_config(void)
{
    write_text("config.json", "{}");
}

TestSuite(files, .init = write_empty_config);

static void write_first_shard(void)
{
    add_tensor("a.weight", "U8", "16,16");
    write_shard(FIRST);
}

static void write_second_shard(void)
{
    add_tensor("a.weight_scale", "F8_E4M3", "16,2");
    add_tensor("a.weight_scale_2", "F32", "");
    write_shard(SECOND);
}

Test(files, an_index_chooses_the_shards_and_a_layer_may_span_them)
{
    write_text(INDEX, "{\"weight_map\":{\"a.weight\":\"" FIRST "\",\"b\":\"" SECOND "\",\"c\":\"" SECOND "\"}}");
    write_text("consolidated.safetensors", "never read");
    write_first_shard();
    expect_refusal(1, 1, INDEX, SECOND ", which is missing");
    write_second_shard();
    expect_problems(1, 1, "gemm:n=16,k=32");
    expect_report(1, 1, FIRST " ends before its weights do");
    write_text(INDEX, "{\"weight_map\":{\"a.weight\":\"" FIRST "\"}}");
    expect_refusal(1, 1, FIRST, "a is another format");
    write_text(INDEX, "{\"weight_map\":{\"a.weight\":3}}");
    expect_refusal(1, 1, INDEX, "no file name for a.weight");
    write_text(INDEX, "{}");
    expect_refusal(1, 1, INDEX, "weight_map is missing");
}

Test(files, shards_with_no_index)
{
    expect_refusal(1, 1, checkpoint_folder(), "no .safetensors file");
    write_first_shard();
    expect_refusal(1, 1, FIRST, "one of 2 shards, and the folder has 1");
    write_second_shard();
    write_text("._" FIRST, "never read");
    expect_problems(1, 1, "gemm:n=16,k=32");
    add_tensor("a.weight", "U8", "16,16");
    write_shard("other.safetensors");
    expect_refusal(1, 1, "other.safetensors", "a.weight is also in");
}

static const char *path_of(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", checkpoint_folder(), name);
    return path;
}

Test(files, mistrals_own_format)
{
    cr_assert_eq(remove(path_of("config.json")), 0);
    add_experts("layers.0.experts", 2, "w1", "w3", "w2", 32, 64);
    write_shard("consolidated.safetensors");
    expect_refusal(1, 1, "config.json", "the file is missing, and layers.0.experts needs it");
    write_text("params.json", "{\"moe\":{\"num_experts\":2,\"num_experts_per_tok\":1}}");
    expect_problems(1, 1, "moe:hidden=32,inter=64,experts=2,topk=1");
    write_text("params.json", "{\"quantization\":{\"rotate\":true}}");
    expect_refusal(1, 1, "params.json", "quantization.rotate is unknown");
}

Test(files, a_lone_file_with_no_config)
{
    cr_assert_eq(remove(path_of("config.json")), 0);
    add_modelopt("blocks.0.qkv", 96, 32);
    write_shard("lone.safetensors");
    expect_problems(1, 1, "gemm:n=96,k=32");
    write_text(WEIGHTS, "never read");
    nv4_model model;
    nv4_model_options options = {1, 1, 8, NV4_ANY_ENGINE};
    cr_assert_eq(nv4_model_read(path_of("lone.safetensors"), &options, &model), NVFP4_OK, "%s", nvfp4_last_error());
    cr_expect(model.problem_count == 2 && strcmp(model.problems[0], "gemm:m=1..8,n=96,k=32,input=bf16") == 0);
    nv4_model_free(&model);
}

Test(files, lfs_pointers)
{
    const char *names[] = {INDEX, WEIGHTS, "config.json"};
    for (int i = 0; i < 3; i++) {
        write_text(names[i], LFS_POINTER);
        expect_refusal(1, 1, names[i], "Git LFS pointer");
    }
}

Test(files, truncated_and_oversized_headers)
{
    write_text(WEIGHTS, "");
    expect_refusal(1, 1, WEIGHTS, "truncated, at 0 bytes");
    write_header(WEIGHTS, "{}", 3);
    expect_refusal(1, 1, WEIGHTS, "truncated, at 2 of 3 bytes");
    write_header(WEIGHTS, "{}", 100000001);
    expect_refusal(1, 1, WEIGHTS, "oversized, at 100000001 bytes");
    write_header(WEIGHTS, "{}", UINT64_MAX);
    expect_refusal(1, 1, WEIGHTS, "oversized");

    static char objects[1000002];
    memset(objects, '{', sizeof objects - 1);
    write_header(WEIGHTS, objects, strlen(objects));
    expect_refusal(1, 1, WEIGHTS, "the JSON is oversized");
}

Test(files, a_lack_of_memory_is_not_bad_json)
{
#ifdef __SANITIZE_ADDRESS__
    cr_skip_test("ASan cannot run under a limit on addresses");
#endif
    FILE *index = fopen(path_of(INDEX), "w"), *sizes = fopen("/proc/self/statm", "r");
    char pages[32];
    cr_assert(index && sizes && fgets(pages, sizeof pages, sizes));
    fputs("{\"weight_map\":{", index);
    for (int i = 0; i < 300000; i++)
        fprintf(index, "\"model.layers.0.mlp.experts.%d.gate_proj.weight\":\"" FIRST "\",", i);
    fputs("}}", index);
    rlim_t limit = (rlim_t)(strtol(pages, NULL, 10) * getpagesize() + ftell(index) + (8 << 20));
    fclose(index);
    fclose(sizes);
    cr_assert_eq(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}), 0);
    nv4_model model;
    nvfp4_status status = nv4_model_read(checkpoint_folder(), &(nv4_model_options){1, 1, 1, NV4_ANY_ENGINE}, &model);
    cr_expect_eq(status, NVFP4_ERROR_OUT_OF_MEMORY, "%s", nvfp4_last_error());
}

Test(files, malformed_headers)
{
    static const char *const cases[][2] = {
        {"", "ends too early"},
        {"{\"a\":{", "ends too early"},
        {"[]", "not an object"},
        {"{} {}", "more text follows"},
        {"{}", "no weight matrix"},
        {"{\"a\":null}", "tensor a needs a dtype and a shape"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[-1]}}", "has -1 in its shape"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[1.5]}}", "has 1.5 in its shape"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[99999999999999999999]}}", "whole numbers from 0 to 2^40"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_header(WEIGHTS, cases[i][0], strlen(cases[i][0]));
        expect_refusal(1, 1, WEIGHTS, cases[i][1]);
    }
}

Test(files, other_formats_are_named)
{
    static const char *const cases[][5] = {
        {"a.weight", "F8_E4M3", "a.weight_scale_inv", "F32", "a is FP8"},
        {"a.qweight", "I32", "a.scales", "F16", "a is GPTQ or AWQ"},
        {"a.weight_packed", "U8", "a.weight_scale", "U8", "a is MXFP4"},
        {"a_blocks", "U8", "a_scales", "U8", "a is MXFP4"},
        {"a.weight_packed", "I32", "a.weight_scale", "BF16", "a is another format (I32)"},
        {"a.weight", "BF16", "b.weight", "BF16", "is not quantised (BF16)"},
        {"a.weight", "U8", "a.weight_scale", "F8_E4M3", "a has no weight_scale_2 or weight_global_scale"},
        {"a.weight", "U8", "a.weight_scale_2", "F32", "a has no weight_scale;"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        add_tensor("embed.weight", "BF16", "8,8");
        add_tensor(cases[i][0], cases[i][1], "16,16");
        add_tensor(cases[i][2], cases[i][3], "16,2");
        write_shard(WEIGHTS);
        expect_refusal(1, 1, WEIGHTS, cases[i][4]);
    }
}

Test(files, sizes_that_are_not_nvfp4_or_pass_a_limit)
{
    add_tensor("a.weight", "U8", "16,32");
    add_tensor("a.weight_scale", "F8_E4M3", "16,2");
    add_tensor("a.weight_scale_2", "F32", "");
    write_shard(WEIGHTS);
    expect_refusal(1, 1, WEIGHTS, "one F8_E4M3 scale for every 8 bytes");
    add_modelopt("a", 0, 32);
    write_shard(WEIGHTS);
    expect_refusal(1, 1, WEIGHTS, "a.weight is empty");
    add_modelopt("a", 16, 1 << 30);
    write_shard(WEIGHTS);
    expect_refusal(1, 1, WEIGHTS, "1073741824");
}

Test(files, checkpoints_that_need_more_than_a_product)
{
    const char *names[] = {"a.pre_quant_scale", "a.svdquant_lora_a", "a.weight_g_idx"};
    for (int i = 0; i < 3; i++) {
        add_modelopt("a", 16, 32);
        add_tensor(names[i], "BF16", "32");
        write_shard(WEIGHTS);
        expect_refusal(1, 1, WEIGHTS, names[i]);
    }
    add_modelopt("a", 16, 32);
    write_checkpoint("{\"quantization_config\":{\"transform_config\":{\"config_groups\":{}}}}");
    expect_refusal(1, 1, "config.json", "quantization_config.transform_config is unknown");
}

Test(files, configs_as_editors_save_them)
{
    add_experts("m.experts", 2, "w1", "w3", "w2", 32, 64);
    write_checkpoint("\xEF\xBB\xBF{\r\n\"hidden_act\": \"SiLU\",\r\n\"num_experts_per_tok\": 2.0,\r\n}\r\n");
    expect_problems(1, 1, "moe:hidden=32,inter=64,experts=2,topk=2");

    static const char *const cases[][2] = {
        {"{\n\n\"a\" 1}", "line 3"},
        {"{\"dtype\":\"int8\"}", "dtype is \"int8\""},
        {"{\"hidden_act\":\"silu\"}", "num_experts_per_tok is missing"},
        {"{\"hidden_act\":\"silu\",\"top_k_experts\":\"2\"}", "top_k_experts is \"2\""},
        {"{\"hidden_act\":\"silu\",\"top_k_experts\":NaN}", "top_k_experts is NaN"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_text("config.json", cases[i][0]);
        expect_refusal(1, 1, "config.json", cases[i][1]);
    }
}

Test(files, bad_options)
{
    expect_refusal(0, 1, "--tp is 0", "from 1 to");
    expect_refusal(1, -2, "--ep is -2", "from 1 to");
    expect_refusal(4, 6, "--tp is 4 and --ep is 6", "one must divide the other");
    nv4_model model;
    cr_expect_neq(nv4_model_read(checkpoint_folder(), &(nv4_model_options){1, 1, 0, NV4_ANY_ENGINE}, &model), NVFP4_OK);
    cr_expect(strstr(nvfp4_last_error(), "--max-tokens is 0"));
    cr_expect_neq(nv4_model_read("org/name", &(nv4_model_options){1, 1, 1, NV4_ANY_ENGINE}, &model), NVFP4_OK);
    cr_expect(strstr(nvfp4_last_error(), "org/name: not a folder"));
    nv4_engine engine;
    cr_expect_neq(nv4_engine_parse("sglang", &engine), NVFP4_OK);
    cr_expect(strstr(nvfp4_last_error(), "it must be transformers or vllm"));
}
