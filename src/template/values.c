#include "template/template.h"

#include <string.h>

void nv4_set_value(nv4_values *values, nv4_value value)
{
    int index = 0;
    while (index < values->count && strcmp(values->items[index].name, value.name) != 0)
        index++;
    if (index == NV4_MAX_VALUES) {
        values->overflowed = true;
        return;
    }
    values->items[index] = value;
    if (index == values->count)
        values->count++;
}

void nv4_set_ambient(nv4_values *values, const char *name, int64_t number)
{
    nv4_set_value(values, (nv4_value){.name = name, .number = number, .is_ambient = true});
}

void nv4_set_number(nv4_values *values, const char *name, int64_t number)
{
    nv4_set_value(values, (nv4_value){.name = name, .number = number});
}

void nv4_set_word(nv4_values *values, const char *name, const char *word)
{
    nv4_set_value(values, (nv4_value){.name = name, .word = word});
}
