/* Modifiers that the instructions which touch memory have in common. */
#ifndef SIM_INSTRUCTIONS_SPACES_H
#define SIM_INSTRUCTIONS_SPACES_H

#include "machine/access.h"
#include "ptx/decode.h"

space take_space(decoder *d);
void take_scope(decoder *d);
/* Takes hints, which change no result. Returns 1 if they add a cache policy as the last operand, else 0. */
int take_cache_hints(decoder *d);
void do_nothing(warp *w, const instruction *in, uint32_t mask);

#endif
