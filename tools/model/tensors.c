#include "model/tensors.h"

#include "cli/output.h"
#include "model/vocabulary.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8 };
#define MAX_DIMENSION (INT64_C(1) << 40)

static nvfp4_status read_header(const nv4_model_file *file, json_object **header, int64_t *data_size)
{
    uint64_t length;
    if (fread(&length, sizeof length, 1, file->stream) != 1)
        return nv4_refuse("%s: truncated, at %" PRId64 " bytes; download it again", file->path, file->size);
    length = le64toh(length);
    if (length > NV4_MAX_JSON_BYTES)
        return nv4_refuse("%s: the header is oversized, at %" PRIu64 " bytes where safetensors allows %" PRId64
                          "; the file is damaged or of another format",
                          file->path, length, NV4_MAX_JSON_BYTES);
    *data_size = file->size - LENGTH_BYTES - (int64_t)length;
    if (*data_size < 0)
        return nv4_refuse("%s: the header is truncated, at %" PRId64 " of %" PRIu64 " bytes; download it again",
                          file->path, file->size - LENGTH_BYTES, length);
    return nv4_model_file_json(file, (int64_t)length, header);
}

static nvfp4_status add_tensor(nv4_tensors *tensors, const char *path, const char *name, json_object *entry)
{
    json_object *dtype = nv4_json_member(entry, "dtype", json_type_string);
    json_object *shape = nv4_json_member(entry, "shape", json_type_array);
    if (strlen(name) > NV4_MAX_TENSOR_NAME)
        return nv4_refuse("%s: the name %.60s... is longer than %d bytes", path, name, NV4_MAX_TENSOR_NAME);
    if (!dtype || !shape)
        return nv4_refuse("%s: tensor %s needs a dtype and a shape", path, name);

    nv4_tensor tensor = {.path = path, .rank = json_object_array_length(shape)};
    snprintf(tensor.dtype, sizeof tensor.dtype, "%s", json_object_get_string(dtype));
    for (size_t i = 0; i < tensor.rank; i++) {
        json_object *item = json_object_array_get_idx(shape, i);
        int64_t size = json_object_is_type(item, json_type_int) ? json_object_get_int64(item) : -1;
        if (size < 0 || size > MAX_DIMENSION)
            return nv4_refuse("%s: tensor %s has %.40s in its shape; sizes are whole numbers from 0 to 2^40", path,
                              name, json_object_to_json_string(item));
        if (i < NV4_KEPT_DIMENSIONS)
            tensor.shape[i] = size;
    }
    if (strcmp(tensor.dtype, "F4") == 0 && tensor.rank >= 1 && tensor.rank <= NV4_KEPT_DIMENSIONS) {
        strcpy(tensor.dtype, "U8"); /* the same bytes, counted in halves */
        tensor.shape[tensor.rank - 1] /= 2;
    }
    tensor.name = nv4_needed(strdup(name));
    tensors->items[tensors->count++] = tensor;
    return NVFP4_OK;
}

static int64_t data_end(json_object *entry)
{
    json_object *offsets = nv4_json_member(entry, "data_offsets", json_type_array);
    return offsets ? json_object_get_int64(json_object_array_get_idx(offsets, 1)) : 0;
}

nvfp4_status nv4_tensors_add_file(nv4_tensors *tensors, const nv4_model_file *file)
{
    json_object *header NV4_CLEANUP(nv4_json_release) = NULL;
    int64_t data_size = 0;
    NV4_TRY(read_header(file, &header, &data_size));
    size_t capacity = tensors->count + (size_t)json_object_object_length(header) + 1;
    tensors->items = nv4_needed(reallocarray(tensors->items, capacity, sizeof *tensors->items));
    tensors->paths = nv4_needed(reallocarray(tensors->paths, tensors->path_count + 1, sizeof *tensors->paths));
    char *path = tensors->paths[tensors->path_count++] = nv4_needed(strdup(file->path));

    json_object_iter member;
    json_object_object_foreachC(header, member)
    {
        if (strcmp(member.key, "__metadata__") == 0) {
            NV4_TRY(nv4_require_known_metadata(path, member.val));
            continue;
        }
        NV4_TRY(add_tensor(tensors, path, member.key, member.val));
        if (data_end(member.val) > data_size && !tensors->short_path)
            tensors->short_path = path;
    }
    return NVFP4_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const nv4_tensor *)a)->name, ((const nv4_tensor *)b)->name);
}

nvfp4_status nv4_tensors_sort(nv4_tensors *tensors)
{
    qsort(tensors->items, tensors->count, sizeof *tensors->items, compare_names);
    for (size_t i = 1; i < tensors->count; i++) {
        const nv4_tensor *a = &tensors->items[i - 1], *b = &tensors->items[i];
        if (compare_names(a, b) == 0)
            return nv4_refuse("%s: tensor %s is also in %s; keep one checkpoint in a folder", a->path, a->name,
                              b->path);
    }
    return NVFP4_OK;
}

const nv4_tensor *nv4_tensors_find(const nv4_tensors *tensors, const char *stem, const char *suffix)
{
    char name[NV4_MAX_TENSOR_NAME + 1];
    if (snprintf(name, sizeof name, "%s%s", stem, suffix) >= (int)sizeof name)
        return NULL;
    nv4_tensor key = {.name = name};
    return bsearch(&key, tensors->items, tensors->count, sizeof key, compare_names);
}

const nv4_tensor *nv4_tensors_from(const nv4_tensors *tensors, const char *name)
{
    size_t first = 0;
    for (size_t end = tensors->count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (strcmp(tensors->items[middle].name, name) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    return tensors->items + first;
}

void nv4_tensors_free(nv4_tensors *tensors)
{
    for (size_t i = 0; i < tensors->count; i++)
        free(tensors->items[i].name);
    for (size_t i = 0; i < tensors->path_count; i++)
        free(tensors->paths[i]);
    free(tensors->items);
    free(tensors->paths);
    *tensors = (nv4_tensors){0};
}
