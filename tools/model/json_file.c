#include "model/json_file.h"

#include "cli/output.h"
#include "cli/text_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* json-c spends up to a kilobyte on a value, so the length alone does not bound its memory. */
enum { MAX_OBJECTS = 1000000, MAX_VALUES = 8000000 };

static bool is_lfs_pointer(FILE *stream)
{
    static const char mark[] = "version https://git-lfs";
    char start[sizeof mark - 1];
    bool found = fread(start, 1, sizeof start, stream) == sizeof start && memcmp(start, mark, sizeof start) == 0;
    rewind(stream);
    return found;
}

nvfp4_status nv4_model_file_open(const char *path, nv4_model_file *file)
{
    struct stat about;
    if (stat(path, &about) != 0)
        return nv4_fail(NVFP4_ERROR_IO, "%s: %s", path, strerror(errno));
    if (!S_ISREG(about.st_mode))
        return nv4_fail(NVFP4_ERROR_IO, "%s: not a regular file", path);
    *file = (nv4_model_file){.path = path, .stream = fopen(path, "rb"), .size = about.st_size};
    if (!file->stream)
        return nv4_fail(NVFP4_ERROR_IO, "%s: %s", path, strerror(errno));
    if (is_lfs_pointer(file->stream))
        return nv4_refuse("%s: this is a Git LFS pointer, not the file; run `git lfs pull` in its folder", path);
    return NVFP4_OK;
}

void nv4_model_file_close(nv4_model_file *file)
{
    if (file->stream)
        fclose(file->stream);
}

static size_t count_any(const char *text, size_t length, const char *characters)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += text[i] && strchr(characters, text[i]);
    return count;
}

/* `text` ends in NUL. The parser is the lenient one, because Python writes Infinity and NaN into configs. */
static nvfp4_status parse(const char *path, const char *text, size_t length, json_object **object)
{
    if (count_any(text, length, "{") > MAX_OBJECTS || count_any(text, length, "[,") > MAX_VALUES)
        return nv4_refuse("%s: the JSON is oversized; the limits are %d objects and %d values", path, MAX_OBJECTS,
                          MAX_VALUES);

    json_tokener *tokener = nv4_needed(json_tokener_new());
    errno = 0;
    json_object *parsed = json_tokener_parse_ex(tokener, text, (int)length + 1);
    bool lacks_memory = errno == ENOMEM; /* json-c calls that a syntax error */
    enum json_tokener_error error = json_tokener_get_error(tokener);
    size_t end = json_tokener_get_parse_end(tokener);
    json_tokener_free(tokener);
    end = end < length ? end : length;

    const char *fault = NULL;
    if (error != json_tokener_success)
        fault = end == length ? "it ends too early" : json_tokener_error_desc(error);
    else if (!json_object_is_type(parsed, json_type_object))
        fault = "it is not an object";
    else if (end + strspn(text + end, " \t\r\n") != length)
        fault = "more text follows the object";
    if (fault) {
        json_object_put(parsed);
        if (lacks_memory)
            return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of memory while reading the checkpoint");
        return nv4_refuse("%s: bad JSON at line %zu (byte %zu): %s", path, count_any(text, end, "\n") + 1, end, fault);
    }
    *object = parsed;
    return NVFP4_OK;
}

nvfp4_status nv4_model_file_json(const nv4_model_file *file, int64_t length, json_object **object)
{
    if (length > NV4_MAX_JSON_BYTES)
        return nv4_refuse("%s: oversized, at %" PRId64 " bytes; the limit is %" PRId64, file->path, length,
                          NV4_MAX_JSON_BYTES);
    nv4_text text NV4_CLEANUP(nv4_text_free) = {
        .data = nv4_needed(calloc((size_t)length + 1, 1)), .length = (size_t)length, .capacity = (size_t)length + 1};
    if (fread(text.data, 1, text.length, file->stream) != text.length)
        return nv4_fail(NVFP4_ERROR_IO, "%s: could not read %" PRId64 " bytes", file->path, length);
    NV4_TRY(nv4_text_decode(&text));
    return parse(file->path, text.data ? text.data : "", text.length, object);
}

json_object *nv4_json_member(json_object *object, const char *key, json_type type)
{
    json_object *member = NULL;
    return json_object_object_get_ex(object, key, &member) && json_object_is_type(member, type) ? member : NULL;
}
