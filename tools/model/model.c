/* Finds a checkpoint's files, and passes them through the other parts of this folder. */
#include "model/derive.h"

#include "problem/problem.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_RANKS = 4096 };

static nvfp4_status check_range(const char *flag, int64_t value, int64_t most)
{
    if (value < 1 || value > most)
        return nv4_model_bad("%s is %" PRId64 "; it must be from 1 to %" PRId64, flag, value, most);
    return NVFP4_OK;
}

static nvfp4_status check_options(const nv4_model_options *options)
{
    NV4_TRY(check_range("--tp", options->tp, MAX_RANKS));
    NV4_TRY(check_range("--ep", options->ep, MAX_RANKS));
    NV4_TRY(check_range("--max-tokens", options->max_tokens, NV4_MAX_TOKENS));
    if (options->tp % options->ep != 0 && options->ep % options->tp != 0)
        return nv4_model_bad("--tp is %" PRId64 " and --ep is %" PRId64 "; one must divide the other", options->tp,
                             options->ep);
    return NVFP4_OK;
}

static nvfp4_status join(const char *folder, const char *name, char path[PATH_MAX])
{
    size_t length = strlen(folder);
    const char *slash = length > 0 && folder[length - 1] == '/' ? "" : "/";
    if (snprintf(path, PATH_MAX, "%s%s%s", folder, slash, name) >= PATH_MAX)
        return nv4_model_bad("%.200s: the path of %.200s is too long", folder, name);
    return NVFP4_OK;
}

/* A broken link counts, so that opening it says what is wrong. */
static bool has_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat about;
    return join(folder, name, path) == NVFP4_OK && lstat(path, &about) == 0;
}

static nvfp4_status open_in(const char *folder, const char *name, char path[PATH_MAX], nv4_model_file *file)
{
    NV4_TRY(join(folder, name, path));
    return nv4_model_file_open(path, file);
}

static nvfp4_status read_shard(const char *folder, const char *name, nv4_tensors *tensors)
{
    char path[PATH_MAX];
    nv4_model_file file;
    NV4_TRY(open_in(folder, name, path, &file));
    nvfp4_status status = nv4_tensors_add_file(tensors, &file);
    fclose(file.stream);
    return status;
}

/* `seen` is a set of the shards read so far. */
static nvfp4_status read_listed_shards(const char *folder, const char *index_path, json_object *index,
                                       json_object *seen, nv4_tensors *tensors)
{
    json_object *map = nv4_json_member(index, "weight_map", json_type_object);
    if (!map || json_object_object_length(map) == 0)
        return nv4_model_bad("%s: weight_map is missing or empty", index_path);
    json_object_iter entry;
    json_object_object_foreachC(map, entry)
    {
        if (!json_object_is_type(entry.val, json_type_string))
            return nv4_model_bad("%s: weight_map gives no file name for %.200s", index_path, entry.key);
        const char *name = json_object_get_string(entry.val);
        if (json_object_object_get_ex(seen, name, NULL))
            continue;
        if (json_object_object_add(seen, name, NULL) != 0)
            return nv4_model_no_memory();
        if (!has_file(folder, name))
            return nv4_fail(NVFP4_ERROR_IO, "%s: it lists %.200s, which is missing; finish the download", index_path,
                            name);
        NV4_TRY(read_shard(folder, name, tensors));
    }
    return NVFP4_OK;
}

static nvfp4_status read_index(const char *folder, const char *name, nv4_tensors *tensors)
{
    char path[PATH_MAX];
    nv4_model_file file;
    json_object *index = NULL;
    NV4_TRY(open_in(folder, name, path, &file));
    nvfp4_status status = nv4_model_file_json(&file, file.size, &index);
    fclose(file.stream);
    NV4_TRY(status);
    json_object *seen = json_object_new_object();
    status = seen ? read_listed_shards(folder, path, index, seen, tensors) : nv4_model_no_memory();
    json_object_put(seen);
    json_object_put(index);
    return status;
}

/* Hidden files are left out: macOS puts a "._" twin beside each file on a foreign disk. */
static int is_safetensors(const struct dirent *entry)
{
    const char *extension = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && extension && strcmp(extension, ".safetensors") == 0;
}

/* With no index, only names such as model-00001-of-00004 can show that a shard is missing. */
static nvfp4_status check_shard_count(const char *folder, const char *name, int found)
{
    const char *total = strstr(name, "-of-");
    long expected = total ? strtol(total + strlen("-of-"), NULL, 10) : 0;
    if (found < expected)
        return nv4_fail(NVFP4_ERROR_IO, "%s: %s is one of %ld shards, and the folder has %d; finish the download",
                        folder, name, expected, found);
    return NVFP4_OK;
}

static nvfp4_status read_every_shard(const char *folder, nv4_tensors *tensors)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_safetensors, alphasort);
    if (count < 0)
        return nv4_fail(NVFP4_ERROR_IO, "%s: %s", folder, strerror(errno));
    nvfp4_status status = NVFP4_OK;
    if (count == 0)
        status = nv4_model_bad("%s: it has no .safetensors file, and no other kind of weight file is read", folder);
    for (int i = 0; i < count; i++) {
        if (status == NVFP4_OK)
            status = check_shard_count(folder, entries[i]->d_name, count);
        if (status == NVFP4_OK)
            status = read_shard(folder, entries[i]->d_name, tensors);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static nvfp4_status read_tensors(const char *folder, nv4_tensors *tensors)
{
    static const char single[] = "model.safetensors", index[] = "model.safetensors.index.json";
    if (has_file(folder, single))
        NV4_TRY(read_shard(folder, single, tensors));
    else if (has_file(folder, index))
        NV4_TRY(read_index(folder, index, tensors));
    else
        NV4_TRY(read_every_shard(folder, tensors));
    return nv4_tensors_sort(tensors);
}

nvfp4_status nv4_model_read(const char *folder, const nv4_model_options *options, nv4_model *model)
{
    *model = (nv4_model){0};
    NV4_TRY(check_options(options));
    struct stat about;
    if (stat(folder, &about) != 0 || !S_ISDIR(about.st_mode))
        return nv4_fail(NVFP4_ERROR_IO, "%s: not a folder; --model takes the local folder that holds config.json",
                        folder);

    char path[PATH_MAX];
    nv4_model_file file;
    nv4_config config;
    NV4_TRY(open_in(folder, "config.json", path, &file));
    nvfp4_status status = nv4_config_read(&file, &config);
    fclose(file.stream);

    nv4_tensors tensors = {0};
    if (status == NVFP4_OK)
        status = read_tensors(folder, &tensors);
    if (status == NVFP4_OK)
        status = nv4_model_derive(&config, &tensors, options, model);
    nv4_tensors_free(&tensors);
    if (status != NVFP4_OK)
        nv4_model_free(model);
    return status;
}

void nv4_model_free(nv4_model *model)
{
    for (size_t i = 0; i < model->problem_count; i++)
        free(model->problems[i]);
    free(model->problems);
    nv4_text_free(&model->report);
    *model = (nv4_model){0};
}
