#include "bench/results.h"

#include "cli/output.h"

#include <math.h>

static const char *const ORIGIN_NAMES[] = {
    [NVFP4_ORIGIN_COST_MODEL] = "untuned",  [NVFP4_ORIGIN_SHIPPED_RECORD] = "shipped",
    [NVFP4_ORIGIN_STORED_RECORD] = "tuned", [NVFP4_ORIGIN_MEASURED] = "tuned",
    [NVFP4_ORIGIN_PINNED] = "pinned",
};

static const char *const PEAK_NAMES[] = {
    [NV4_PEAK_STATED] = "stated", [NV4_PEAK_GIVEN] = "given", [NV4_PEAK_CUBLAS] = "cublas"};

static const char *const PEAK_PHRASES[] = {
    [NV4_PEAK_STATED] = "stated for the architecture, not measured",
    [NV4_PEAK_GIVEN] = "as given",
    [NV4_PEAK_CUBLAS] = "measured with cuBLAS in this run",
};

nvfp4_problem nv4_result_problem(const nv4_options *options, const nv4_result *result)
{
    nvfp4_problem range = nv4_problems_get(&options->problems, result->problem), exact;
    nv4_problem_with_tokens(&range, result->tokens, &exact);
    return exact;
}

static const char *suite_of(const nv4_options *options, const nv4_result *result)
{
    return options->problems.items[result->problem].suite;
}

/* To free(). */
static char *text_of(const nv4_options *options, const nv4_result *result)
{
    nvfp4_problem problem = nv4_result_problem(options, result);
    return nv4_problem_text(&problem);
}

static void write_json(const nv4_options *options, const nv4_results *results, int count)
{
    for (int i = 0; i < count; i++) {
        const nv4_result *result = &results->items[i];
        char *text NV4_FREED = text_of(options, result);
        json_object *json = nv4_json_object();
        nv4_json_text(json, "suite", suite_of(options, result));
        nv4_json_text(json, "problem", text);
        nv4_json_measure(json, "us", result->us);
        nv4_json_measure(json, "floor_us", result->floor_us);
        nv4_json_number(json, "error", result->us > 0 ? result->error : NAN);
        nv4_json_text(json, "variant", result->variant);
        nv4_json_text(json, "origin", result->variant[0] ? ORIGIN_NAMES[result->origin] : NULL);
        nv4_json_text(json, "failure", result->failure);
        nv4_json_text(json, "gpu", results->gpu);
        nv4_json_measure(json, "peak_tflops", results->peak.tflops);
        nv4_json_text(json, "peak_source", PEAK_NAMES[results->peak.source]);
        if (results->with_overheads) {
            nv4_json_measure(json, "cold_plan_ms", result->overheads.cold_plan_ms);
            nv4_json_measure(json, "warm_plan_ms", result->overheads.warm_plan_ms);
            nv4_json_measure(json, "host_run_us", result->overheads.run_us);
            nv4_json_measure(json, "host_launches_us", result->overheads.launches_us);
        }
        nv4_json_print_item(stdout, i, json);
    }
    nv4_json_end_array(stdout, count);
}

static void tabulate(nv4_table *table, const nv4_options *options, const nv4_results *results, const nv4_result *result)
{
    nvfp4_problem problem = nv4_result_problem(options, result);
    char *text NV4_FREED = nv4_problem_text(&problem);
    nv4_table_cell(table, "%s", text);
    nv4_table_measure(table, result->us, " us");
    nv4_table_measure(table, result->floor_us, " us");
    nv4_table_measure(table, result->floor_us > 0 ? result->us / result->floor_us : 0, "x");
    nv4_table_rate(table, &problem, result->us);
    if (result->us > 0)
        nv4_table_cell(table, "%.1e", result->error);
    else
        nv4_table_cell(table, "FAILED");
    if (results->with_overheads) {
        const nv4_overheads *overheads = &result->overheads;
        nv4_table_measure(table, overheads->cold_plan_ms, " ms");
        nv4_table_measure(table, overheads->warm_plan_ms, " ms");
        nv4_table_measure(table, overheads->run_us, " us");
        nv4_table_measure(table, overheads->launches_us, " us");
    }
    nv4_table_cell(table, "%s", result->variant[0] ? ORIGIN_NAMES[result->origin] : "-");
    nv4_table_cell(table, "%s", result->variant[0] ? result->variant : "-");
}

static void write_table(const nv4_options *options, const nv4_results *results)
{
    nv4_table table = {.alignments = results->with_overheads ? "lrrrrrrrrrll" : "lrrrrrll"};
    nv4_table_headings(&table, "problem|time|floor|ratio|rate|error");
    if (results->with_overheads)
        nv4_table_headings(&table, "cold plan|warm plan|host run|launches");
    nv4_table_headings(&table, "choice|variant");
    for (int i = 0; i < results->done; i++)
        tabulate(&table, options, results, &results->items[i]);
    nv4_table_print(&table);
    putchar('\n');
}

/* A suite's problems are next to each other. A mean that lacks some says so. */
static void write_means(FILE *out, const nv4_options *options, const nv4_results *results)
{
    for (int first = 0, end; first < results->done; first = end) {
        const char *suite = suite_of(options, &results->items[first]);
        double log_us = 0, log_floor = 0;
        int timed = 0;
        for (end = first; end < results->count && suite_of(options, &results->items[end]) == suite; end++) {
            if (results->items[end].us <= 0)
                continue;
            log_us += log(results->items[end].us);
            log_floor += log(results->items[end].floor_us);
            timed++;
        }
        if (timed > 0)
            fprintf(out, "%s: geometric mean %.2f us, %.3f x the floor, over %d of %d problems\n",
                    suite ? suite : "listed", exp(log_us / timed), exp((log_us - log_floor) / timed), timed,
                    end - first);
    }
    fprintf(out, "%s. Floors: reads measured in this run; %.0f TFLOP/s, %s.\n", results->gpu, results->peak.tflops,
            PEAK_PHRASES[results->peak.source]);
}

void nv4_results_print(const nv4_options *options, const nv4_results *results)
{
    if (options->json)
        write_json(options, results, results->done);
    else
        write_table(options, results);
    if (results->done > 0)
        write_means(options->json ? stderr : stdout, options, results);
}

void nv4_results_list(const nv4_options *options, const nv4_results *results)
{
    if (options->json) {
        write_json(options, results, results->count);
        return;
    }
    for (int i = 0; i < results->count; i++) {
        char *text NV4_FREED = text_of(options, &results->items[i]);
        puts(text);
    }
}
