#include "tuner/rows.h"

#include "cli/output.h"

static const char *const STATUS_NAMES[] = {
    [NV4_ROW_UNFINISHED] = "unfinished", [NV4_ROW_LISTED] = "listed", [NV4_ROW_SKIPPED] = "skipped",
    [NV4_ROW_COMPILED] = "compiled",     [NV4_ROW_TIMED] = "timed",   [NV4_ROW_TUNED] = "tuned",
    [NV4_ROW_FAILED] = "failed",
};

static void write_shape(json_object *json, const nv4_shape_result *shape)
{
    nv4_json_text(json, "variant", shape->variant);
    nv4_json_measure(json, "us", shape->us);
    nv4_json_measure(json, "untuned_us", shape->untuned_us);
}

static void write_row(const nv4_options *options, int index, const nv4_row *row)
{
    nvfp4_problem problem = nv4_problems_get(&options->problems, index / options->pin_count);
    int64_t tokens[NV4_MAX_BUCKETS];
    int count = nv4_shapes_of(&problem, tokens);

    json_object *json = nv4_json_object();
    nv4_json_text(json, "problem", options->problems.items[index / options->pin_count].text);
    write_shape(json, &row->shapes[count ? count - 1 : 0]);
    nv4_json_count(json, "compiled", row->compiled);
    nv4_json_count(json, "wrong", row->wrong);
    nv4_json_text(json, "status", STATUS_NAMES[row->status]);
    nv4_json_text(json, "failure", row->failure);
    nv4_json_text(json, "pin", options->pins[index % options->pin_count]);
    if (problem.min_tokens < problem.tokens && row->status != NV4_ROW_LISTED) {
        json_object *choices = nv4_needed(json_object_new_array());
        for (int i = 0; i < count; i++) {
            json_object *choice = nv4_json_object();
            nv4_json_count(choice, "max_m", tokens[i]);
            write_shape(choice, &row->shapes[i]);
            json_object_array_add(choices, choice);
        }
        json_object_object_add(json, "choices", choices);
    }
    nv4_json_print_item(stdout, index, json);
}

static void tabulate_row(nv4_table *table, const nvfp4_problem *problem, const nv4_row *row)
{
    int64_t tokens[NV4_MAX_BUCKETS];
    int count = nv4_shapes_of(problem, tokens);
    for (int i = 0; i < count; i++) {
        const nv4_shape_result *result = &row->shapes[i];
        nvfp4_problem shape;
        nv4_problem_with_tokens(problem, tokens[i], &shape);
        char *text NV4_FREED = nv4_problem_text(&shape);
        nv4_table_cell(table, "%s", text);
        nv4_table_cell(table, "%s", STATUS_NAMES[result->status ? result->status : row->status]);
        nv4_table_measure(table, result->us, " us");
        nv4_table_rate(table, &shape, result->us);
        nv4_table_measure(table, result->us > 0 ? result->untuned_us / result->us : 0, "x");
        nv4_table_cell(table, "%s", result->variant[0] ? result->variant : "-");
    }
}

void nv4_rows_print(const nv4_settings *settings, const nv4_row *rows)
{
    const nv4_options *options = &settings->shared;
    int count = options->problems.count * options->pin_count;
    if (options->json) {
        for (int i = 0; i < count; i++)
            write_row(options, i, &rows[i]);
        nv4_json_end_array(stdout, count);
        return;
    }
    nv4_table table = {.alignments = "llrrrl"};
    nv4_table_headings(&table, "problem|status|time|rate|gain|variant");
    for (int i = 0; i < count; i++) {
        nvfp4_problem problem = nv4_problems_get(&options->problems, i / options->pin_count);
        tabulate_row(&table, &problem, &rows[i]);
    }
    nv4_table_print(&table);
}

int nv4_list_problems(const nv4_settings *settings)
{
    const nv4_options *options = &settings->shared;
    int count = options->problems.count * (options->json ? options->pin_count : 1);
    for (int i = 0; i < count; i++) {
        if (options->json)
            write_row(options, i, &(nv4_row){.status = NV4_ROW_LISTED});
        else
            puts(options->problems.items[i].text);
    }
    if (options->json)
        nv4_json_end_array(stdout, count);
    return NV4_EXIT_OK;
}
