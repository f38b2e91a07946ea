#include "fixture.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

atomic_int warnings;
char last_warning[4096];

static void note(void *user, nvfp4_log_level level, const char *message)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    (void)user;
    if (level != NVFP4_LOG_WARNING)
        return;
    pthread_mutex_lock(&lock);
    warnings++;
    snprintf(last_warning, sizeof last_warning, "%s", message);
    pthread_mutex_unlock(&lock);
}

const nv4_log test_log = {note, NULL};

nv4_cache *open_cache(const char *folder)
{
    nv4_cache *cache;
    if (nv4_cache_open(folder, false, &test_log, &cache) != NVFP4_OK)
        nv4_test_abort("%s", nvfp4_last_error());
    return cache;
}

const char *join(const char *folder, const char *name)
{
    static char paths[16][PATH_MAX];
    static unsigned next;
    char *path = paths[next++ % 16];
    stpcpy(stpcpy(stpcpy(path, folder), "/"), name);
    return path;
}

const char *shelf_path(const char *folder, const nv4_shelf *shelf, nv4_hash key)
{
    char name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(shelf, key, name);
    return join(join(folder, shelf->folder), name);
}

nv4_text read_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        nv4_test_abort("cannot read %s", path);
    nv4_text text = {0};
    nv4_text_append(&text, "", 0);
    for (int byte; (byte = fgetc(file)) != EOF;)
        nv4_text_append(&text, &(char){(char)byte}, 1);
    fclose(file);
    return text;
}

void write_file(const char *path, const void *bytes, size_t size)
{
    unlink(path);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        nv4_test_abort("cannot write %s", path);
}

int count_files(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return 0;
    int count = 0;
    for (const struct dirent *file; (file = readdir(listing));)
        count += strcmp(file->d_name, ".") != 0 && strcmp(file->d_name, "..") != 0;
    closedir(listing);
    return count;
}

nv4_hash cubin_key(int number)
{
    return nv4_hash_of(&number, sizeof number);
}

static void fill_cubin(int number, unsigned char bytes[SAMPLE_CUBIN_BYTES])
{
    for (int i = 0; i < SAMPLE_CUBIN_BYTES; i++)
        bytes[i] = (unsigned char)(number + i * 7);
}

bool store_cubin(nv4_cache *cache, int number)
{
    unsigned char bytes[SAMPLE_CUBIN_BYTES];
    fill_cubin(number, bytes);
    const nv4_cached_cubin cubin = {cubin_key(number), bytes,   sizeof bytes, NVFP4_COMPILER_NVRTC, 13000,
                                    "sm_90a",          "sample"};
    return nv4_cubin_store(cache, &cubin);
}

bool has_cubin(nv4_cache *cache, int number)
{
    nv4_cached_cubin cubin;
    if (!nv4_cubin_find(cache, cubin_key(number), &cubin))
        return false;
    unsigned char bytes[SAMPLE_CUBIN_BYTES];
    fill_cubin(number, bytes);
    if (cubin.size != sizeof bytes || memcmp(cubin.bytes, bytes, sizeof bytes) != 0 ||
        cubin.compiler != NVFP4_COMPILER_NVRTC || cubin.compiler_version != 13000)
        nv4_test_abort("the cache gave a wrong cubin %d", number);
    free(cubin.bytes);
    return true;
}

const nv4_record_key h100_key = {"NVIDIA H100 80GB HBM3", "sm_90a", "sm_90a", "gemv:m=7168,k=16384,l=1"};

void store_record(nv4_cache *cache, const nv4_record_key *key, const char *variant, double microseconds)
{
    nv4_record record = {.microseconds = microseconds};
    snprintf(record.variant, sizeof record.variant, "%s", variant);
    if (nv4_record_store(cache, key, &record) != NVFP4_OK)
        nv4_test_abort("%s", nvfp4_last_error());
}

const char *stored_variant(nv4_cache *cache, const nv4_record_key *key)
{
    static nv4_record record;
    return nv4_record_find(cache, key, &record) ? record.variant : "";
}

pid_t start_child(int (*work)(const char *folder), const char *folder)
{
    pid_t child = fork();
    if (child < 0)
        nv4_test_abort("cannot fork");
    if (child == 0)
        _exit(work(folder));
    return child;
}

int wait_for_child(pid_t child)
{
    int status = 0;
    if (waitpid(child, &status, WUNTRACED) != child)
        nv4_test_abort("lost a child process");
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    return WIFSTOPPED(status) ? -WSTOPSIG(status) : -WTERMSIG(status);
}
