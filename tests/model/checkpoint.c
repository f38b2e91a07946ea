#include "checkpoint.h"

#include "problem/problem.h"
#include "support/host.h"

#include <criterion/criterion.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

const char nv4_tool_name[] = "model_test";

enum { MAX_TOKENS = 64, LINE = 256 };

/* Criterion gives each test a process of its own. */
static nv4_text pending;
nv4_engine expected_engine = NV4_TRANSFORMERS;

const char *checkpoint_folder(void)
{
    static const char *folder;
    if (!folder)
        folder = nv4_test_folder();
    return folder;
}

void write_bytes(const char *name, const void *bytes, size_t length)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", checkpoint_folder(), name);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, length, file) != length || fclose(file) != 0)
        nv4_test_abort("cannot write %s", path);
}

void write_text(const char *name, const char *text)
{
    write_bytes(name, text, strlen(text));
}

void write_header(const char *name, const char *header, uint64_t claimed)
{
    nv4_text file = {0};
    for (int i = 0; i < 8; i++)
        nv4_text_append(&file, &(char){(char)(claimed >> (8 * i))}, 1);
    nv4_text_printf(&file, "%s", header);
    write_bytes(name, file.data, file.length);
    nv4_text_free(&file);
}

static void add_part(const char *layer, const char *suffix, const char *dtype, const char *shape)
{
    nv4_text_printf(&pending, ",\"%s%s\":{\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[0,4]}", layer, suffix,
                    dtype, shape);
}

void add_tensor(const char *name, const char *dtype, const char *shape)
{
    add_part(name, "", dtype, shape);
}

static void add_matrices(const char *layer, const char *values_suffix, int rows, int k)
{
    char shape[LINE];
    snprintf(shape, sizeof shape, "%d,%d", rows, k / 2);
    add_part(layer, values_suffix, "U8", shape);
    snprintf(shape, sizeof shape, "%d,%d", rows, k / 16);
    add_part(layer, ".weight_scale", "F8_E4M3", shape);
}

void add_modelopt(const char *layer, int rows, int k)
{
    add_matrices(layer, ".weight", rows, k);
    add_part(layer, ".weight_scale_2", "F32", "");
    add_part(layer, ".input_scale", "F32", "");
}

void add_compressed(const char *layer, int rows, int k)
{
    add_matrices(layer, ".weight_packed", rows, k);
    add_part(layer, ".weight_global_scale", "F32", "1");
}

void add_experts(const char *group, int count, const char *gate, const char *up, const char *down, int hidden,
                 int inter)
{
    const char *projections[] = {down, up, gate};
    for (int expert = 0; expert < count; expert++) {
        for (int i = 0; i < (gate ? 3 : 2); i++) {
            char layer[LINE];
            snprintf(layer, sizeof layer, "%s.%d.%s", group, expert, projections[i]);
            add_modelopt(layer, i == 0 ? hidden : inter, i == 0 ? inter : hidden);
        }
    }
}

void write_shard(const char *name)
{
    nv4_text header = {0};
    nv4_text_printf(&header, "{\"__metadata__\":{\"format\":\"pt\"}%s}   ", pending.data ? pending.data : "");
    write_header(name, header.data, header.length);
    nv4_text_free(&header);
    nv4_text_free(&pending);
}

void write_checkpoint(const char *config)
{
    write_text("config.json", config);
    write_shard("model.safetensors");
}

static nvfp4_status read_model(int tp, int ep, nv4_model *model)
{
    return nv4_model_read(checkpoint_folder(), &(nv4_model_options){tp, ep, MAX_TOKENS, expected_engine}, model);
}

static void spell_in_full(const char *brief, int length, nv4_text *text)
{
    char full[LINE];
    snprintf(full, sizeof full, "%.*s,%s=1..%d,input=bf16,output=bf16%s", length, brief,
             strncmp(brief, "moe", 3) == 0 ? "tokens" : "m", MAX_TOKENS,
             expected_engine == NV4_ANY_ENGINE ? "" : ",constant_weights=1");
    nvfp4_problem problem;
    cr_assert_eq(nv4_problem_parse(full, &problem), NVFP4_OK, "%s: %s", full, nvfp4_last_error());
    nv4_problem_format(&problem, text);
}

void expect_problems(int tp, int ep, const char *problems)
{
    nv4_model model;
    cr_assert_eq(read_model(tp, ep, &model), NVFP4_OK, "%s", nvfp4_last_error());
    size_t count = 0;
    for (const char *at = problems; *at; count++) {
        size_t length = strcspn(at, " ");
        nv4_text expected = {0};
        spell_in_full(at, (int)length, &expected);
        bool found = false;
        for (size_t i = 0; i < model.problem_count; i++)
            found |= strcmp(model.problems[i], expected.data) == 0;
        cr_expect(found, "--tp %d --ep %d lacks %s:\n%s", tp, ep, expected.data, model.report.data);
        nv4_text_free(&expected);
        at += length + strspn(at + length, " ");
    }
    cr_expect_eq(model.problem_count, count, "--tp %d --ep %d gives:\n%s", tp, ep, model.report.data);
    nv4_model_free(&model);
}

void expect_report(int tp, int ep, const char *part)
{
    nv4_model model;
    cr_assert_eq(read_model(tp, ep, &model), NVFP4_OK, "%s", nvfp4_last_error());
    cr_expect(strstr(model.report.data, part), "no \"%s\" in:\n%s", part, model.report.data);
    nv4_model_free(&model);
}

void expect_refusal(int tp, int ep, const char *file, const char *cause)
{
    nv4_model model;
    cr_assert_neq(read_model(tp, ep, &model), NVFP4_OK, "expected \"%s\"", cause);
    const char *message = nvfp4_last_error();
    cr_expect(strstr(message, file) && strstr(message, cause), "no \"%s\" and \"%s\" in: %s", file, cause, message);
    cr_expect(!model.problems && !model.report.data);
}
