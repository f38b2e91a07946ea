#include "kernels/pin.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_VALUE_DIGITS = 9 };

int nv4_knob_index(const nv4_family *family, const char *name)
{
    for (int i = 0; i < family->knob_count; i++)
        if (strcmp(family->knobs[i].name, name) == 0)
            return i;
    return -1;
}

bool nv4_knob_has_value(const nv4_knob *knob, int value)
{
    for (int i = 0; i < knob->value_count; i++)
        if (knob->values[i] == value)
            return true;
    return false;
}

bool nv4_pin_matches(const nv4_pin *pin, const nv4_family *family)
{
    if (pin->family && pin->family != family)
        return false;
    for (int i = 0; i < pin->knob_count; i++)
        if (nv4_knob_index(family, pin->knobs[i].name) < 0)
            return false;
    return true;
}

nvfp4_status nv4_pin_check_values(const nv4_pin *pin, const nv4_family *family)
{
    for (int i = 0; i < pin->knob_count; i++) {
        const nv4_knob *knob = &family->knobs[nv4_knob_index(family, pin->knobs[i].name)];
        if (nv4_knob_has_value(knob, pin->knobs[i].value))
            continue;
        nv4_set_error("variant \"%s\": %s is %d; in family %s it must be one of", pin->text, knob->name,
                      pin->knobs[i].value, family->name);
        for (int j = 0; j < knob->value_count; j++)
            nv4_set_error("%s%s %d", nvfp4_last_error(), j ? "," : "", knob->values[j]);
        return NVFP4_ERROR_INVALID_ARGUMENT;
    }
    return NVFP4_OK;
}

/* Ends the error with the knobs of one family, or of all. */
static nvfp4_status fail_listing_knobs(const nv4_family *only)
{
    const nv4_family *family;
    for (int i = 0; (family = nv4_family_at(i)); i++) {
        if ((only && family != only) || family->knob_count == 0)
            continue;
        nv4_set_error("%s; family %s has", nvfp4_last_error(), family->name);
        for (int j = 0; j < family->knob_count; j++)
            nv4_set_error("%s%s %s", nvfp4_last_error(), j ? "," : "", family->knobs[j].name);
    }
    return NVFP4_ERROR_INVALID_ARGUMENT;
}

/* Without <ctype.h>, whose answers follow the host's locale. */
static nvfp4_status normalise(const char *text, nv4_pin *pin)
{
    size_t length = 0;
    for (const char *at = text; *at; at++) {
        if (strchr(" \t\r\n", *at))
            continue;
        if (length + 1 == sizeof pin->text)
            return nv4_refuse("variant \"%.40s...\" is longer than the limit of %zu bytes", text, length);
        pin->text[length++] = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    }
    return NVFP4_OK;
}

static nvfp4_status set_family(nv4_pin *pin, const char *name)
{
    if (pin->family)
        return nv4_refuse("variant \"%s\": family is given twice; give it once", pin->text);
    const nv4_family *family;
    for (int i = 0; (family = nv4_family_at(i)); i++) {
        if (strcmp(family->name, name) == 0) {
            pin->family = family;
            return NVFP4_OK;
        }
    }
    nv4_set_error("variant \"%s\": unknown family \"%s\"; the families are", pin->text, name);
    for (int i = 0; (family = nv4_family_at(i)); i++)
        nv4_set_error("%s%s %s", nvfp4_last_error(), i ? "," : "", family->name);
    return NVFP4_ERROR_INVALID_ARGUMENT;
}

static const char *known_knob_name(const char *name)
{
    const nv4_family *family;
    for (int i = 0; (family = nv4_family_at(i)); i++) {
        int index = nv4_knob_index(family, name);
        if (index >= 0)
            return family->knobs[index].name;
    }
    return NULL;
}

static nvfp4_status add_knob(nv4_pin *pin, const char *name, const char *value)
{
    const char *known = known_knob_name(name);
    if (!known) {
        nv4_set_error("variant \"%s\": unknown knob \"%s\"", pin->text, name);
        return fail_listing_knobs(pin->family);
    }
    const char *digits = value + (*value == '-');
    size_t length = strspn(digits, "0123456789");
    if (length == 0 || length > MAX_VALUE_DIGITS || digits[length])
        return nv4_refuse("variant \"%s\": %s is \"%s\"; it must be a whole number of at most %d digits", pin->text,
                          name, value, MAX_VALUE_DIGITS);
    for (int i = 0; i < pin->knob_count; i++)
        if (strcmp(pin->knobs[i].name, name) == 0)
            return nv4_refuse("variant \"%s\": %s is given twice; give it once", pin->text, name);
    if (pin->knob_count == NV4_MAX_KNOBS)
        return nv4_refuse("variant \"%s\" has too many knobs; a family has at most %d", pin->text, NV4_MAX_KNOBS);
    pin->knobs[pin->knob_count++] = (nv4_pinned_knob){known, (int)strtol(value, NULL, 10)};
    return NVFP4_OK;
}

static nvfp4_status check_some_family_matches(const nv4_pin *pin)
{
    const nv4_family *family;
    for (int i = 0; (family = nv4_family_at(i)); i++)
        if (nv4_pin_matches(pin, family))
            return NVFP4_OK;
    nv4_set_error("variant \"%s\": no one family has all of these knobs", pin->text);
    for (int i = 0; pin->family && i < pin->knob_count; i++)
        if (nv4_knob_index(pin->family, pin->knobs[i].name) < 0)
            nv4_set_error("variant \"%s\": %s is a knob of another family", pin->text, pin->knobs[i].name);
    return fail_listing_knobs(pin->family);
}

nvfp4_status nv4_pin_parse(const char *text, nv4_pin *pin)
{
    *pin = (nv4_pin){0};
    if (!text)
        return NVFP4_OK;
    NV4_TRY(normalise(text, pin));

    char items[sizeof pin->text], *rest;
    memcpy(items, pin->text, sizeof items);
    for (char *name = strtok_r(items, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        char *value = strchr(name, '=');
        if (!value)
            return nv4_refuse(
                "variant \"%s\": \"%s\" has no value; write family=NAME or KNOB=NUMBER, separated by commas", pin->text,
                name);
        *value++ = '\0';
        NV4_TRY(strcmp(name, "family") == 0 ? set_family(pin, value) : add_knob(pin, name, value));
    }
    return check_some_family_matches(pin);
}
