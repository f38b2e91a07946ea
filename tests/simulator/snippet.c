#include "snippet.h"

#include "base/text.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

const nv4_sim *simulate(const char *devices)
{
    unsetenv("NVFP4_REQUIRE_GPU");
    setenv("NVFP4_TEST_DEVICES", devices, 1);
    nv4_test_sim()->set_quiet(true);
    return nv4_test_sim();
}

const nv4_test_device *snippet_device(void)
{
    return nv4_test_device_at(nv4_test_device_count() - 1);
}

char *replace_all(const char *text, const char *from, const char *to)
{
    if (!strstr(text, from))
        return NULL;
    nv4_text result = {0};
    for (const char *found; (found = strstr(text, from)); text = found + strlen(from))
        nv4_text_printf(&result, "%.*s%s", (int)(found - text), text, to);
    nv4_text_printf(&result, "%s", text);
    return result.data;
}

static CUresult load(const nv4_driver *driver, const snippet *s, CUmodule *module)
{
    const nv4_target *target = &snippet_device()->target;
    int version = (int)nv4_max(target->ptx_version, target->arch >= 100 ? 88 : 81);
    nv4_text ptx = {0};
    nv4_text_printf(&ptx,
                    ".version %d.%d\n.target %s\n.address_size 64\n.extern .shared .align 1024 .b8 shared_memory[];\n"
                    ".visible .entry snippet(.param .u64 buffer)",
                    version / 10, version % 10, target->name);
    if (s->cluster)
        nv4_text_printf(&ptx, " .reqnctapercluster %d", s->cluster);
    nv4_text_printf(&ptx,
                    " {\n.reg .b64 data, A, B, C, D; .reg .b32 smem, tid, lane, a, b, c, d; .reg .b16 ha, hb, hc, hd;\n"
                    ".reg .pred p, q; ld.param.u64 data, [buffer]; mov.u32 smem, shared_memory; mov.u32 tid, %%tid.x;\n"
                    "mov.u32 lane, %%laneid;\n%s\n}\n",
                    s->body);
    CUresult result = driver->cuModuleLoadData(module, ptx.data);
    nv4_text_free(&ptx);
    return result;
}

static void launch(const nv4_driver *driver, const snippet *s, CUmodule module, void *buffer)
{
    CUfunction function;
    cr_assert_eq(driver->cuModuleGetFunction(&function, module, "snippet"), CUDA_SUCCESS);
    CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 {.programmaticStreamSerializationAllowed = 1}};
    CUlaunchConfig config = {
        s->blocks ? s->blocks : 1, 1, 1, s->threads ? s->threads : 32, 1, 1, SNIPPET_SHARED_BYTES, NULL, &overlap, 0};
    for (int i = 0; i <= s->overlaps; i++, config.numAttrs = 1) {
        void *data = s->advances ? (char *)buffer + 64 * i : buffer;
        cr_assert_eq(driver->cuLaunchKernelEx(&config, function, (void *[]){(void *)&data}, NULL), CUDA_SUCCESS);
    }
}

const char *snippet_run(const snippet *s, void *data, size_t bytes)
{
    const nv4_driver *driver;
    const nv4_sim *sim = nv4_test_sim();
    nv4_test_use(snippet_device());
    cr_assert_eq(nv4_driver_get(&driver), NVFP4_OK);
    if (sim)
        sim->clear_fault();
    CUmodule module;
    if (load(driver, s, &module) != CUDA_SUCCESS)
        return sim ? sim->fault() : "the driver refused the PTX";
    void *buffer = nv4_test_alloc(bytes);
    cr_assert(nv4_test_upload(buffer, data, bytes));
    launch(driver, s, module, buffer);
    const char *fault = nv4_test_download(data, buffer, bytes) ? "" : sim ? sim->fault() : nv4_test_fault();
    if (sim)
        sim->clear_fault();
    nv4_test_free(buffer);
    driver->cuModuleUnload(module);
    return fault;
}

void expect_fault(snippet s, const char *right, const char *wrong, const char *message, size_t bytes)
{
    char *body = replace_all(s.body, right, wrong);
    cr_assert(body, "the kernel has no \"%s\"", right);
    s.body = body;
    void *data = calloc(1, bytes);
    const char *fault = snippet_run(&s, data, bytes);
    cr_expect(strstr(fault, message), "with \"%s\" for \"%s\", expected \"%s\" and got: %s", wrong, right, message,
              fault);
    free(data);
    free(body);
}
