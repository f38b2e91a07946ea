/* Control flow, and exchanges between the lanes of a warp. */
#include "instructions/lanewise.h"
#include "instructions/spaces.h"

static void decode_bra(decoder *d)
{
    d->in->flags = take(d, "uni");
    d->in->flow = FLOW_BRANCH;
    need_operands(d, 1);
    if (d->in->op[0].kind != LABEL)
        reject(d, "expected a label");
}

static void decode_brx(decoder *d)
{
    need(d, "idx");
    d->in->flags = take(d, "uni");
    d->in->flow = FLOW_BRANCH;
    need_operands(d, 2);
    bind(d, d->in->op, U32);
    if (d->in->op[1].kind != VECTOR || d->in->op[1].items->kind != LABEL)
        reject(d, "expected the label of a .branchtargets list");
}

static void decode_exit(decoder *d)
{
    take(d, "uni");
    d->in->flow = FLOW_EXIT;
}

static void trap(warp *w, const instruction *in, uint32_t mask)
{
    (void)in;
    fault(w, first_lane(mask), BAD_INSTRUCTION, "the kernel trapped");
}

static void decode_trap(decoder *d)
{
    d->in->run = trap;
}

static void give_way(warp *w, const instruction *in, uint32_t mask)
{
    (void)in, (void)mask;
    w->polled = true;
}

static void decode_nanosleep(decoder *d)
{
    need(d, "u32");
    d->in->run = give_way;
}

/* Binds a result that may be written value|predicate, the sources, and the member mask. */
static void bind_exchange(decoder *d, type result, int sources, type source)
{
    instruction *in = d->in;
    need(d, "sync");
    need_operands(d, sources + 2);
    bind_result(d, in->op[0].kind == PAIR ? in->op[0].items : in->op, result);
    if (in->op[0].kind == PAIR)
        bind_result(d, &in->op[0].items[1], PRED);
    for (int i = 1; i <= sources; i++)
        bind(d, &in->op[i], source);
    bind(d, &in->op[sources + 1], B32);
    in->flow = FLOW_MEMBERS;
}

static void write_exchange(warp *w, const instruction *in, const uint32_t *values, uint32_t truths, uint32_t mask)
{
    bool paired = in->op[0].kind == PAIR;
    write_narrow(narrow(w, paired ? in->op[0].items : in->op), values, mask);
    FOR_LANES (lane, paired ? mask : 0)
        put(w, &in->op[0].items[1], lane, truths >> lane);
}

static uint32_t members_of(const warp *w, const instruction *in, uint32_t lane, uint32_t mask)
{
    return narrow(w, &in->op[in->count - 1])[lane] & mask;
}

enum { UP, DOWN, BUTTERFLY, INDEXED };

static void shuffle(warp *w, const instruction *in, uint32_t mask)
{
    const uint32_t *values = narrow(w, &in->op[1]), *bs = narrow(w, &in->op[2]), *cs = narrow(w, &in->op[3]);
    uint32_t results[LANES] = {0}, in_range = 0;
    FOR_LANES (lane, mask) {
        int self = (int)lane, b = (int)(bs[lane] & 31), segment = (int)(cs[lane] >> 8 & 31);
        int limit = (self & segment) | ((int)(cs[lane] & 31) & ~segment);
        int source = in->mode == UP          ? self - b
                     : in->mode == DOWN      ? self + b
                     : in->mode == BUTTERFLY ? self ^ b
                                             : (self & segment) | (b & ~segment);
        bool valid = in->mode == UP ? source >= limit : source <= limit;
        source = valid ? source : self;
        in_range |= (uint32_t)valid << lane;
        results[lane] = mask >> source & 1 ? values[source] : UINT32_MAX;
    }
    write_exchange(w, in, results, in_range, mask);
}

static void decode_shfl(decoder *d)
{
    d->in->mode = (uint8_t)need_choice(d, "up down bfly idx");
    need(d, "b32");
    bind_exchange(d, B32, 3, B32);
    d->in->run = shuffle;
}

enum { ALL, ANY, UNIFORM, BALLOT };

static void vote(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t truths = true_lanes(w, &in->op[1]), results[LANES] = {0};
    FOR_LANES (lane, mask) {
        uint32_t members = members_of(w, in, lane, mask), ayes = truths & members;
        results[lane] = in->mode == BALLOT ? ayes
                        : in->mode == ANY  ? ayes != 0
                                           : ayes == members || (in->mode == UNIFORM && !ayes);
    }
    write_exchange(w, in, results, 0, mask);
}

static void decode_vote(decoder *d)
{
    d->in->mode = (uint8_t)need_choice(d, "all any uni ballot");
    need(d, d->in->mode == BALLOT ? "b32" : "pred");
    bind_exchange(d, d->in->mode == BALLOT ? B32 : PRED, 1, PRED);
    d->in->run = vote;
}

static void match_any(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t results[LANES] = {0};
    FOR_LANES (lane, mask) {
        for (uint32_t other = 0; other < LANES; other++)
            results[lane] |= (uint32_t)(get(w, &in->op[1], other) == get(w, &in->op[1], lane)) << other;
        results[lane] &= members_of(w, in, lane, mask);
    }
    write_exchange(w, in, results, 0, mask);
}

static void decode_match(decoder *d)
{
    need(d, "any");
    bind_exchange(d, B32, 1, need_type(d));
    d->in->run = match_any;
}

enum { ADD, MIN, MAX, AND, OR, XOR };

static uint32_t reduce_lanes(const instruction *in, const uint32_t *values, uint32_t members)
{
    uint32_t a = values[first_lane(members)], bias = in->type == S32 ? 1u << 31 : 0;
    FOR_LANES (lane, members & (members - 1)) {
        uint32_t b = values[lane];
        a = in->mode == ADD                                  ? a + b
            : in->mode == AND                                ? a & b
            : in->mode == OR                                 ? a | b
            : in->mode == XOR                                ? a ^ b
            : ((a ^ bias) < (b ^ bias)) == (in->mode == MIN) ? a
                                                             : b;
    }
    return a;
}

static void reduce(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t results[LANES] = {0};
    FOR_LANES (lane, mask)
        results[lane] = reduce_lanes(in, narrow(w, &in->op[1]), members_of(w, in, lane, mask));
    write_exchange(w, in, results, 0, mask);
}

static void decode_redux(decoder *d)
{
    d->in->mode = (uint8_t)need_choice(d, "add min max and or xor");
    d->in->type = need_choice(d, "s32 u32 b32") ? U32 : S32;
    bind_exchange(d, B32, 1, B32);
    d->in->run = reduce;
}

static void elect(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t leaders[LANES] = {0}, elected = 0;
    FOR_LANES (lane, mask) {
        leaders[lane] = first_lane(members_of(w, in, lane, mask));
        elected |= 1u << leaders[lane];
    }
    write_exchange(w, in, leaders, elected, mask);
}

static void decode_elect(decoder *d)
{
    need_architecture(d, 90);
    bind_exchange(d, B32, 0, B32);
    d->in->run = elect;
}

static void active_mask(warp *w, const instruction *in, uint32_t mask)
{
    FOR_LANES (lane, mask)
        put(w, in->op, lane, mask);
}

static void decode_activemask(decoder *d)
{
    need(d, "b32");
    bind_alike(d, 1, B32);
    d->in->run = active_mask;
}

const opcode warp_opcodes[] = {
    {"bra", decode_bra},     {"brx", decode_brx},     {"ret exit", decode_exit},         {"trap", decode_trap},
    {"shfl", decode_shfl},   {"vote", decode_vote},   {"nanosleep", decode_nanosleep},   {"match", decode_match},
    {"redux", decode_redux}, {"elect", decode_elect}, {"activemask", decode_activemask}, {0},
};
