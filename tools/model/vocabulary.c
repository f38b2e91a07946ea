#include "model/vocabulary.h"

#include "cli/output.h"
#include "template/template.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <string.h>

enum { MAX_PLACE = 400 };

extern const nv4_file nv4_vocabulary_files[];

/* The file is parsed on first use, and lasts as long as the process. */
static json_object *entry_of(const char *name)
{
    static json_object *words;
    if (!words)
        words = nv4_needed(json_tokener_parse(nv4_vocabulary_files[0].text));
    return json_object_object_get(words, name);
}

static const char *word_at(json_object *list, size_t index)
{
    return json_object_get_string(json_object_array_get_idx(list, index));
}

static bool matches(json_object *patterns, const char *name)
{
    for (size_t i = 0; word_at(patterns, i); i++)
        if (fnmatch(word_at(patterns, i), name, 0) == 0)
            return true;
    return false;
}

const char *nv4_vocabulary_word(const char *list, size_t index)
{
    return word_at(entry_of(list), index);
}

bool nv4_is_one_of(const char *list, const char *name)
{
    return matches(entry_of(list), name);
}

bool nv4_names_expert_projection(const char *part, const char *word)
{
    return matches(json_object_object_get(entry_of("expert_projections"), part), word);
}

nvfp4_status nv4_refuse_unknown(const char *path, const char *format, ...)
{
    char what[2 * MAX_PLACE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    return nv4_fail(NVFP4_ERROR_UNSUPPORTED, "%s: %s is unknown here, and may change what the quantised weights mean",
                    path, what);
}

static bool is_empty(json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_object:
        return json_object_object_length(value) == 0;
    case json_type_array:
        return json_object_array_length(value) == 0;
    case json_type_int:
    case json_type_double:
        return false;
    default:
        return !json_object_get_boolean(value);
    }
}

static bool is_listed(json_object *accepted, json_object *value)
{
    for (size_t i = 0; i < json_object_array_length(accepted); i++)
        if (json_object_equal(json_object_array_get_idx(accepted, i), value))
            return true;
    return false;
}

static nvfp4_status refuse_value(const char *path, const char *place, json_object *value)
{
    return nv4_refuse_unknown(path, "%s = %s", place, json_object_to_json_string(value));
}

/* vocabulary.py says how the rules are written. json-c bounds the depth. */
// NOLINTNEXTLINE(misc-no-recursion)
static nvfp4_status check_section(const char *path, const char *outer, json_object *section, const char *kind)
{
    if (is_empty(section) || json_object_is_type(section, json_type_array))
        return NVFP4_OK;
    if (!json_object_is_type(section, json_type_object))
        return refuse_value(path, outer, section);
    json_object *rules = json_object_object_get(entry_of("keys"), kind);
    json_object_iter entry;
    json_object_object_foreachC(section, entry)
    {
        json_object *rule = json_object_object_get(rules, entry.key);
        rule = rule ? rule : json_object_object_get(rules, "*");
        char place[MAX_PLACE];
        snprintf(place, sizeof place, "%.250s%s%.100s", outer, *outer ? "." : "", entry.key);
        if (is_empty(entry.val) || (!rule && nv4_is_one_of("harmless_keys", entry.key)))
            continue;
        if (!rule)
            return nv4_refuse_unknown(path, "%s", place);
        if (json_object_is_type(rule, json_type_string))
            NV4_TRY(check_section(path, place, entry.val, json_object_get_string(rule)));
        else if (json_object_is_type(rule, json_type_array) && !is_listed(rule, entry.val))
            return refuse_value(path, place, entry.val);
    }
    return NVFP4_OK;
}

nvfp4_status nv4_require_known_keys(const char *path, json_object *section)
{
    return check_section(path, "", section, "top");
}

// NOLINTNEXTLINE(misc-no-recursion)
static nvfp4_status check_config(const char *path, const char *outer, json_object *config)
{
    json_object_iter entry;
    json_object_object_foreachC(config, entry)
    {
        char place[MAX_PLACE];
        snprintf(place, sizeof place, "%.250s%s%.100s", outer, *outer ? "." : "", entry.key);
        if (nv4_is_one_of("refused_config_keys", entry.key) && !is_empty(entry.val))
            return nv4_refuse_unknown(path, "%s", place);
        if (nv4_is_one_of("config_sections", entry.key))
            NV4_TRY(check_section(path, place, entry.val, "top"));
        else if (json_object_is_type(entry.val, json_type_object))
            NV4_TRY(check_config(path, place, entry.val));
    }
    return NVFP4_OK;
}

nvfp4_status nv4_require_known_sections(const char *path, json_object *config)
{
    return check_config(path, "", config);
}

nvfp4_status nv4_require_known_metadata(const char *path, json_object *metadata)
{
    if (!json_object_is_type(metadata, json_type_object))
        return NVFP4_OK;
    json_object_iter entry;
    json_object_object_foreachC(metadata, entry)
    {
        bool is_format = strcmp(entry.key, "format") == 0;
        if (is_format && !is_listed(entry_of("formats_in_metadata"), entry.val))
            return refuse_value(path, "the header's format", entry.val);
        if (!is_format && !nv4_is_one_of("harmless_metadata", entry.key))
            return nv4_refuse_unknown(path, "the header's %s", entry.key);
    }
    return NVFP4_OK;
}
