#include "model/files.h"

#include "base/arith.h"
#include "cli/output.h"
#include "model/vocabulary.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static nvfp4_status join(const char *folder, const char *name, char path[PATH_MAX])
{
    size_t length = strlen(folder);
    const char *slash = length > 0 && folder[length - 1] == '/' ? "" : "/";
    if (snprintf(path, PATH_MAX, "%s%s%s", folder, slash, name) >= PATH_MAX)
        return nv4_refuse("%.200s: the path of %.200s is too long", folder, name);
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
    nv4_model_file file NV4_CLEANUP(nv4_model_file_close) = {0};
    NV4_TRY(open_in(folder, name, path, &file));
    return nv4_tensors_add_file(tensors, &file);
}

static nvfp4_status read_json(const char *folder, const char *name, char path[PATH_MAX], json_object **object)
{
    nv4_model_file file NV4_CLEANUP(nv4_model_file_close) = {0};
    NV4_TRY(open_in(folder, name, path, &file));
    return nv4_model_file_json(&file, file.size, object);
}

static nvfp4_status read_index(const char *folder, const char *index_name, nv4_tensors *tensors)
{
    char index_path[PATH_MAX];
    json_object *index NV4_CLEANUP(nv4_json_release) = NULL;
    NV4_TRY(read_json(folder, index_name, index_path, &index));
    json_object *seen NV4_CLEANUP(nv4_json_release) = nv4_json_object(); /* a set of the shards read so far */
    json_object *map = nv4_json_member(index, "weight_map", json_type_object);
    if (!map || json_object_object_length(map) == 0)
        return nv4_refuse("%s: weight_map is missing or empty", index_path);
    json_object_iter entry;
    json_object_object_foreachC(map, entry)
    {
        if (!json_object_is_type(entry.val, json_type_string))
            return nv4_refuse("%s: weight_map gives no file name for %.200s", index_path, entry.key);
        const char *name = json_object_get_string(entry.val);
        if (json_object_object_get_ex(seen, name, NULL))
            continue;
        nv4_needed(json_object_object_add(seen, name, NULL) == 0 ? seen : NULL);
        if (!has_file(folder, name))
            return nv4_fail(NVFP4_ERROR_IO, "%s: it lists %.200s, which is missing; finish the download", index_path,
                            name);
        NV4_TRY(read_shard(folder, name, tensors));
    }
    return NVFP4_OK;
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
        status = nv4_refuse("%s: it has no .safetensors file, and no other kind of weight file is read", folder);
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

static nvfp4_status read_weights(const char *folder, const nv4_config *config, nv4_tensors *tensors)
{
    const char *stated =
        json_object_get_string(nv4_json_member(config->root, "transformers_weights", json_type_string));
    const char *names[] = {stated, "model.safetensors", "model.safetensors.index.json",
                           "consolidated.safetensors.index.json"};
    for (int i = !stated; i < NV4_COUNT(names); i++)
        if (i == 0 || has_file(folder, names[i]))
            return (strstr(names[i], ".index.json") ? read_index : read_shard)(folder, names[i], tensors);
    return read_every_shard(folder, tensors);
}

static nvfp4_status read_config(const char *folder, nv4_checkpoint *checkpoint)
{
    for (size_t i = 0; nv4_vocabulary_word("config_files", i); i++) {
        const char *name = nv4_vocabulary_word("config_files", i);
        if (!has_file(folder, name))
            continue;
        nv4_model_file file NV4_CLEANUP(nv4_model_file_close) = {0};
        NV4_TRY(open_in(folder, name, checkpoint->config_path, &file));
        return nv4_config_read(&file, checkpoint->config_path, &checkpoint->config);
    }
    NV4_TRY(join(folder, "config.json", checkpoint->config_path));
    return nv4_config_read(NULL, checkpoint->config_path, &checkpoint->config);
}

static nvfp4_status check_producers_files(const char *folder)
{
    for (size_t i = 0; nv4_vocabulary_word("quantization_files", i); i++) {
        const char *name = nv4_vocabulary_word("quantization_files", i);
        if (!has_file(folder, name))
            continue;
        char path[PATH_MAX];
        json_object *section NV4_CLEANUP(nv4_json_release) = NULL;
        NV4_TRY(read_json(folder, name, path, &section));
        NV4_TRY(nv4_require_known_keys(path, section));
    }
    return NVFP4_OK;
}

/* A model's folder in the hub's cache keeps its files in snapshots/COMMIT, and refs/main names the commit. */
static nvfp4_status follow_snapshot(const char *given, char folder[PATH_MAX])
{
    if (!has_file(given, "snapshots") || has_file(given, "config.json"))
        return join(given, "", folder);
    char path[PATH_MAX], snapshot[80] = "snapshots/";
    NV4_TRY(join(given, "refs/main", path));
    FILE *reference = fopen(path, "r");
    bool is_named = reference && fscanf(reference, "%64s", snapshot + strlen(snapshot)) == 1;
    if (reference)
        fclose(reference);
    if (!is_named || !has_file(given, snapshot))
        return nv4_fail(NVFP4_ERROR_IO, "%s has no snapshot for refs/main; name a folder in its snapshots", given);
    return join(given, snapshot, folder);
}

nvfp4_status nv4_checkpoint_read(const char *path, nv4_checkpoint *checkpoint)
{
    *checkpoint = (nv4_checkpoint){0};
    struct stat about;
    if (stat(path, &about) != 0)
        return nv4_fail(NVFP4_ERROR_IO, "%s: not a folder or a file; --model takes a checkpoint on this machine", path);
    char folder[PATH_MAX];
    const char *lone_file = NULL;
    if (S_ISDIR(about.st_mode)) {
        NV4_TRY(follow_snapshot(path, folder));
    } else {
        const char *slash = strrchr(path, '/');
        lone_file = slash ? slash + 1 : path;
        snprintf(folder, sizeof folder, "%.*s", slash ? (int)(lone_file - path) : 1, slash ? path : ".");
    }
    NV4_TRY(read_config(folder, checkpoint));
    NV4_TRY(check_producers_files(folder));
    NV4_TRY(lone_file ? read_shard(folder, lone_file, &checkpoint->tensors)
                      : read_weights(folder, &checkpoint->config, &checkpoint->tensors));
    return nv4_tensors_sort(&checkpoint->tensors);
}

void nv4_checkpoint_free(nv4_checkpoint *checkpoint)
{
    nv4_config_free(&checkpoint->config);
    nv4_tensors_free(&checkpoint->tensors);
}
