#include "cache/cubins.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

enum { FORMAT_VERSION = 1 };

const nv4_shelf nv4_cubin_shelf = {"kernels", ".bin", (size_t)64 << 20};

static const char magic[8] = {'N', 'V', 'F', 'P', '4', 'B', 'I', 'N'};

/* Little-endian. The cubin follows, and then the hash of both. */
typedef struct file_header {
    char magic[8];
    uint32_t version, compiler, compiler_version, size;
    nv4_hash key;
    char target[16], name[72];
} file_header;

_Static_assert(sizeof(file_header) == 128, "the header is part of the on-disk format");

enum { OVERHEAD = sizeof(file_header) + sizeof(nv4_hash) };

static bool checksum_matches(const nv4_text *file)
{
    if (file->length < OVERHEAD)
        return false;
    size_t covered = file->length - sizeof(nv4_hash);
    return memcmp(nv4_hash_of(file->data, covered).bytes, file->data + covered, sizeof(nv4_hash)) == 0;
}

static nv4_file_state check_envelope(nv4_text *file)
{
    const size_t at = offsetof(file_header, version);
    uint32_t version = 0;
    if (file->length < at + sizeof version || memcmp(file->data, magic, sizeof magic) != 0)
        return nv4_file_fault(NV4_FILE_DAMAGED, "it does not start as a cached kernel does");
    memcpy(&version, file->data + at, sizeof version);
    version = le32toh(version);

    /* A file that is sound but for its version is ours, with a flipped bit, and may be replaced. */
    const uint32_t ours = htole32(FORMAT_VERSION);
    memcpy(file->data + at, &ours, sizeof ours);
    bool sound = checksum_matches(file);
    if (!sound && version > FORMAT_VERSION)
        return nv4_file_fault(NV4_FILE_NEWER, "it has format %u, and this release reads format %d", version,
                              FORMAT_VERSION);
    if (!sound || version != FORMAT_VERSION)
        return nv4_file_fault(NV4_FILE_DAMAGED, "its checksum is wrong");
    return NV4_FILE_GOOD;
}

/* On success the cubin takes over the file's buffer. */
static nv4_file_state decode(nv4_text *file, const char *name, nv4_cached_cubin *cubin)
{
    nv4_file_state state = check_envelope(file);
    if (state != NV4_FILE_GOOD)
        return state;
    file_header header;
    memcpy(&header, file->data, sizeof header);
    size_t size = file->length - OVERHEAD;
    char proper_name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_cubin_shelf, header.key, proper_name);
    if (strcmp(name, proper_name) != 0)
        return nv4_file_fault(NV4_FILE_DAMAGED, "it holds another kernel, %s", proper_name);
    if (size == 0 || le32toh(header.size) != size)
        return nv4_file_fault(NV4_FILE_DAMAGED, "its header has the wrong size");

    memmove(file->data, file->data + sizeof header, size);
    file->data[size] = '\0';
    *cubin = (nv4_cached_cubin){.key = header.key,
                                .bytes = file->data,
                                .size = size,
                                .compiler = (nvfp4_compiler)le32toh(header.compiler),
                                .compiler_version = (int)le32toh(header.compiler_version)};
    memcpy(cubin->target, header.target, sizeof header.target - 1);
    memcpy(cubin->name, header.name, sizeof header.name - 1);
    *file = (nv4_text){0};
    return NV4_FILE_GOOD;
}

static nv4_file_state read_cubin(const nv4_cache *cache, const char *name, bool used, nv4_cached_cubin *cubin)
{
    *cubin = (nv4_cached_cubin){0};
    nv4_text file NV4_CLEANUP(nv4_text_free) = {0};
    nv4_file_state state = nv4_shelf_read(cache, &nv4_cubin_shelf, name, used, &file);
    return state == NV4_FILE_GOOD ? decode(&file, name, cubin) : state;
}

nv4_file_state nv4_cubin_read(const nv4_cache *cache, const char *name, nv4_cached_cubin *cubin)
{
    return read_cubin(cache, name, false, cubin);
}

bool nv4_cubin_find(nv4_cache *cache, nv4_hash key, nv4_cached_cubin *cubin)
{
    char name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_cubin_shelf, key, name);
    nv4_file_state state = read_cubin(cache, name, true, cubin);
    nv4_shelf_report(cache, &nv4_cubin_shelf, name, state);
    return state == NV4_FILE_GOOD;
}

static void encode(const nv4_cached_cubin *cubin, nv4_text *file)
{
    file_header header = {.version = htole32(FORMAT_VERSION),
                          .compiler = htole32((uint32_t)cubin->compiler),
                          .compiler_version = htole32((uint32_t)cubin->compiler_version),
                          .size = htole32((uint32_t)cubin->size),
                          .key = cubin->key};
    memcpy(header.magic, magic, sizeof magic);
    snprintf(header.target, sizeof header.target, "%s", cubin->target);
    snprintf(header.name, sizeof header.name, "%s", cubin->name);
    nv4_text_append(file, (const char *)&header, sizeof header);
    nv4_text_append(file, cubin->bytes, cubin->size);
    nv4_hash checksum = nv4_hash_of(file->data, file->length);
    nv4_text_append(file, (const char *)checksum.bytes, sizeof checksum.bytes);
}

bool nv4_cubin_store(nv4_cache *cache, const nv4_cached_cubin *cubin)
{
    char name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_cubin_shelf, cubin->key, name);
    nv4_text old NV4_CLEANUP(nv4_text_free) = {0};
    if (nv4_shelf_read(cache, &nv4_cubin_shelf, name, false, &old) == NV4_FILE_GOOD &&
        check_envelope(&old) == NV4_FILE_NEWER) {
        atomic_fetch_add(&cache->failed_writes, 1);
        return false;
    }
    nv4_text file NV4_CLEANUP(nv4_text_free) = {0};
    encode(cubin, &file);
    return nv4_shelf_write(cache, &nv4_cubin_shelf, name, &file, false);
}
