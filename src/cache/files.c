#include "cache/files.h"

#include "cache/cubins.h"
#include "cache/record_files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>

/* The top folder alone keeps others out, so that one chmod shares a cache. */
enum { TOP_MODE = 0700, SHELF_MODE = 0775, FILE_MODE = 0664, READABLE_SHELF_MODE = 0755, READABLE_FILE_MODE = 0644 };
enum { FOLDER_FLAGS = O_RDONLY | O_DIRECTORY | O_CLOEXEC };
enum { USE_RESOLUTION_SECONDS = 3600 };

#define TRUST_REMEDY "or set trust_shared_cache (--trust-shared-cache)"

static nv4_file_state fail_with_errno(const char *action, const char *path)
{
    return nv4_file_fault(NV4_FILE_UNREADABLE, "cannot %s %s: %s", action, path, strerror(errno));
}

static nv4_file_state fail_to_open(const char *path)
{
    return errno == ENOENT ? NV4_FILE_MISSING : fail_with_errno("open", path);
}

static nv4_file_state check_trust(const nv4_cache *cache, int descriptor, const char *name, struct stat *facts)
{
    if (fstat(descriptor, facts) != 0)
        return fail_with_errno("examine", name);
    if (!cache->trust_shared && (facts->st_mode & S_IWOTH))
        return nv4_file_fault(NV4_FILE_UNTRUSTED, "any user can write to %s; run chmod -R o-w %s, " TRUST_REMEDY, name,
                              cache->folder);
    return NV4_FILE_GOOD;
}

/* In a place like /tmp, a stranger could have made the folder before its user did. */
static nv4_file_state check_top(const nv4_cache *cache, int top)
{
    struct stat facts;
    struct stat parent;
    nv4_file_state state = check_trust(cache, top, cache->folder, &facts);
    if (state != NV4_FILE_GOOD || cache->trust_shared || facts.st_uid == 0 || facts.st_uid == geteuid())
        return state;
    if (fstatat(top, "..", &parent, 0) == 0 && (parent.st_mode & S_IWOTH))
        return nv4_file_fault(NV4_FILE_UNTRUSTED,
                              "%s belongs to user %u, in a folder that any user can write to; move it, " TRUST_REMEDY,
                              cache->folder, (unsigned)facts.st_uid);
    return NV4_FILE_GOOD;
}

static nv4_file_state make_top(const char *folder)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/", folder) >= (int)sizeof path)
        return nv4_file_fault(NV4_FILE_UNREADABLE, "the cache folder's path is over %d bytes long", PATH_MAX - 2);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(path, F_OK) != 0 && mkdir(path, TOP_MODE) != 0 && errno != EEXIST)
            return fail_with_errno("create", path);
        *slash = '/';
    }
    return NV4_FILE_GOOD;
}

/* Whatever the umask, all who can enter `parent` may read what was just made in it, and its group may write there if
 * it may write to `parent`. A file system that has no modes refuses, which does no harm. */
static void share_like(int made, int parent)
{
    struct stat own;
    struct stat above;
    if (fstat(made, &own) != 0 || fstat(parent, &above) != 0)
        return;
    mode_t mode = own.st_mode | (S_ISDIR(own.st_mode) ? READABLE_SHELF_MODE : READABLE_FILE_MODE);
    if ((above.st_mode & S_IWGRP) && (own.st_gid == above.st_gid || fchown(made, (uid_t)-1, above.st_gid) == 0))
        mode |= S_IWGRP;
    if (mode != own.st_mode)
        fchmod(made, mode & ALLPERMS);
}

static nv4_file_state open_inside(const nv4_cache *cache, int top, const nv4_shelf *shelf, bool create, int *folder)
{
    bool made = create && mkdirat(top, shelf->folder, SHELF_MODE) == 0;
    if (create && !made && errno != EEXIST)
        return fail_with_errno("write to", cache->folder);
    *folder = openat(top, shelf->folder, FOLDER_FLAGS);
    if (*folder < 0)
        return create ? fail_with_errno("open", shelf->folder) : fail_to_open(shelf->folder);
    if (made)
        share_like(*folder, top);
    struct stat facts;
    return check_trust(cache, *folder, shelf->folder, &facts);
}

/* Each step goes through the descriptor that was checked, so nothing can be swapped in between. */
static nv4_file_state open_shelf(const nv4_cache *cache, const nv4_shelf *shelf, bool create, int *folder)
{
    if (!cache->folder && create)
        return nv4_file_fault(NV4_FILE_MISSING, "there is no cache folder%s; name one, or set NVFP4_CACHE_DIR",
                              cache->homeless ? ", as HOME is not set" : "");
    if (!cache->folder)
        return NV4_FILE_MISSING;
    if (create && access(cache->folder, F_OK) != 0 && make_top(cache->folder) != NV4_FILE_GOOD)
        return NV4_FILE_UNREADABLE;
    int top NV4_CLEANUP(nv4_close) = open(cache->folder, FOLDER_FLAGS);
    if (top < 0)
        return create ? fail_with_errno("open", cache->folder) : fail_to_open(cache->folder);
    nv4_file_state state = check_top(cache, top);
    return state == NV4_FILE_GOOD ? open_inside(cache, top, shelf, create, folder) : state;
}

nv4_file_state nv4_shelf_open(const nv4_cache *cache, const nv4_shelf *shelf, int *folder)
{
    return open_shelf(cache, shelf, false, folder);
}

void nv4_shelf_name(const nv4_shelf *shelf, nv4_hash key, char name[NV4_FILE_NAME_CAPACITY])
{
    char hex[NV4_HASH_TEXT_CAPACITY];
    nv4_hash_format(key, hex);
    snprintf(name, NV4_FILE_NAME_CAPACITY, "%s%s", hex, shelf->suffix);
}

static nv4_file_state read_whole(int file, const char *name, size_t size, nv4_text *bytes)
{
    *bytes = (nv4_text){.data = calloc(1, size + 1), .capacity = size + 1};
    if (!bytes->data)
        return nv4_file_fault(NV4_FILE_UNREADABLE, "out of host memory for the %zu bytes of %s", size, name);
    while (bytes->length < size) {
        ssize_t count = read(file, bytes->data + bytes->length, size - bytes->length);
        if (count == 0)
            break;
        if (count > 0)
            bytes->length += (size_t)count;
        else if (errno != EINTR)
            return fail_with_errno("read", name);
    }
    return NV4_FILE_GOOD;
}

static nv4_file_state read_open_file(const nv4_cache *cache, const nv4_shelf *shelf, int file, const char *name,
                                     bool used, nv4_text *bytes)
{
    struct stat facts;
    nv4_file_state state = check_trust(cache, file, name, &facts);
    if (state != NV4_FILE_GOOD)
        return state;
    if (!S_ISREG(facts.st_mode))
        return nv4_file_fault(NV4_FILE_DAMAGED, "it is not a regular file");
    if ((uint64_t)facts.st_size > shelf->max_bytes)
        return nv4_file_fault(NV4_FILE_DAMAGED, "it has %lld bytes, and the limit is %zu", (long long)facts.st_size,
                              shelf->max_bytes);
    if (used && time(NULL) - facts.st_mtime > USE_RESOLUTION_SECONDS)
        futimens(file, NULL);
    return read_whole(file, name, (size_t)facts.st_size, bytes);
}

nv4_file_state nv4_shelf_read(const nv4_cache *cache, const nv4_shelf *shelf, const char *name, bool used,
                              nv4_text *bytes)
{
    *bytes = (nv4_text){0};
    int folder NV4_CLEANUP(nv4_close) = -1;
    nv4_file_state state = nv4_shelf_open(cache, shelf, &folder);
    if (state != NV4_FILE_GOOD)
        return state;
    /* Without O_NONBLOCK, a FIFO in a file's place would hang the open. */
    int file NV4_CLEANUP(nv4_close) = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return file < 0 ? fail_to_open(name) : read_open_file(cache, shelf, file, name, used, bytes);
}

/* A fault of the folder would otherwise be logged for every kernel. */
static void warn_once(nv4_cache *cache, const char *consequence)
{
    nvfp4_log_level level = atomic_exchange(&cache->warned, true) ? NVFP4_LOG_DEBUG : NVFP4_LOG_WARNING;
    nv4_log_message(&cache->log, level, "cache %s: %s; %s", cache->folder ? cache->folder : "in memory",
                    nvfp4_last_error(), consequence);
}

void nv4_shelf_report(nv4_cache *cache, const nv4_shelf *shelf, const char *name, nv4_file_state state)
{
    if (state == NV4_FILE_UNREADABLE || state == NV4_FILE_UNTRUSTED)
        warn_once(cache, "going on without it");
    else if (state == NV4_FILE_DAMAGED || state == NV4_FILE_NEWER)
        nv4_log_message(&cache->log, NVFP4_LOG_WARNING, "ignoring %s/%s/%s: %s", cache->folder, shelf->folder, name,
                        nvfp4_last_error());
}

static bool write_whole(int file, const nv4_text *bytes)
{
    /* Writing past this limit raises SIGXFSZ, which would end the host. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes->length > limit.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    for (size_t done = 0; done < bytes->length;) {
        ssize_t count = write(file, bytes->data + done, bytes->length - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

/* Process numbers repeat across the containers and hosts that share a folder, so it may take several tries. */
static int create_temporary(int folder, char name[NV4_FILE_NAME_CAPACITY])
{
    for (int attempt = 0; attempt < 100; attempt++) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        snprintf(name, NV4_FILE_NAME_CAPACITY, NV4_TEMPORARY_PREFIX "%d-%lld-%ld-%d", (int)getpid(),
                 (long long)now.tv_sec, now.tv_nsec, attempt);
        int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE);
        if (file >= 0 || errno != EEXIST)
            return file;
    }
    return -1;
}

/* A NULL name only tries the write. */
static bool write_and_rename(int folder, const char *name, const nv4_text *bytes, bool durable)
{
    char temporary[NV4_FILE_NAME_CAPACITY];
    int file = create_temporary(folder, temporary);
    if (file < 0)
        return false;
    share_like(file, folder);
    bool written = write_whole(file, bytes) && (!durable || fsync(file) == 0 || errno == EINVAL);
    written = close(file) == 0 && written;
    if (written && name && renameat(folder, temporary, folder, name) == 0)
        return true;
    int reason = errno;
    unlinkat(folder, temporary, 0);
    errno = reason;
    return written && !name;
}

nvfp4_status nv4_shelf_try_write(const nv4_cache *cache, const nv4_shelf *shelf, const char *name,
                                 const nv4_text *bytes, bool durable)
{
    NV4_TRY(nv4_text_status(bytes));
    if (bytes->length > shelf->max_bytes)
        return nv4_fail(NVFP4_ERROR_IO, "a file in %s would have %zu bytes, and the limit is %zu", shelf->folder,
                        bytes->length, shelf->max_bytes);
    int folder NV4_CLEANUP(nv4_close) = -1;
    if (open_shelf(cache, shelf, true, &folder) != NV4_FILE_GOOD)
        return NVFP4_ERROR_IO;
    if (!write_and_rename(folder, name, bytes, durable))
        return nv4_fail(NVFP4_ERROR_IO, "cannot write to %s/%s: %s", cache->folder, shelf->folder, strerror(errno));
    return NVFP4_OK;
}

bool nv4_shelf_write(nv4_cache *cache, const nv4_shelf *shelf, const char *name, const nv4_text *bytes, bool durable)
{
    if (!cache->folder && !cache->homeless)
        return false;
    if (nv4_shelf_try_write(cache, shelf, name, bytes, durable) == NVFP4_OK)
        return true;
    atomic_fetch_add(&cache->failed_writes, 1);
    warn_once(cache, "new kernels and records stay in memory");
    return false;
}

nvfp4_status nv4_cache_check_writable(nv4_cache *cache)
{
    char byte[] = "\n";
    const nv4_text probe = {.data = byte, .length = 1};
    NV4_TRY(nv4_shelf_try_write(cache, &nv4_cubin_shelf, NULL, &probe, false));
    return nv4_shelf_try_write(cache, &nv4_record_shelf, NULL, &probe, false);
}
