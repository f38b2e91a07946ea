/* A warp runs the lanes that are earliest in the code, so lanes that diverged meet again as soon as they can. */
#include "machine/schedule.h"

#include "machine/tensor_memory.h"

enum { MAX_IDLE_ROUNDS = 20000, MAX_CLUSTER_INSTRUCTIONS = 400000000 };

static uint32_t draw(cluster *c, uint32_t limit)
{
    return (uint32_t)(scramble(++c->random) >> 32) % limit;
}

static void merge_paths(warp *w)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < w->path_count; i++) {
        path p = w->paths[i];
        if (!p.mask)
            continue;
        uint32_t same = 0;
        while (same < kept && w->paths[same].pc != p.pc)
            same++;
        if (same == kept) {
            w->paths[kept++] = p;
        } else {
            w->paths[same].mask |= p.mask;
            w->paths[same].resting = false;
        }
    }
    w->path_count = kept;
}

static path *earliest_path(warp *w)
{
    path *best = NULL;
    for (path *p = w->paths; p < w->paths + w->path_count; p++)
        if (!p->resting && (!best || p->pc < best->pc))
            best = p;
    return best;
}

static void jump(warp *w, path *p, uint32_t lanes, uint32_t target)
{
    path moved = {target, lanes, target <= (uint32_t)(w->at - w->cluster->launch->program->code.items) && w->polled};
    if (lanes == p->mask) {
        *p = moved;
    } else {
        p->mask &= ~lanes;
        w->paths[w->path_count++] = moved;
    }
}

static void branch(warp *w, path *p, const instruction *in, uint32_t mask)
{
    if (in->flags && mask != p->mask)
        fault(w, NO_LANE, BAD_INSTRUCTION, "a .uni branch is taken by lanes %08x of %08x", mask, p->mask);
    if (in->op[0].kind == LABEL) {
        jump(w, p, mask, (uint32_t)in->op[0].value);
        return;
    }
    const uint32_t *indices = narrow(w, &in->op[0]);
    while (mask) {
        uint32_t index = indices[first_lane(mask)], alike = 0;
        if (index >= in->op[1].count)
            fault(w, first_lane(mask), BAD_INSTRUCTION, "branch index %u is past the %d targets", index,
                  in->op[1].count);
        FOR_LANES (lane, mask)
            alike |= (uint32_t)(indices[lane] == index) << lane;
        jump(w, p, alike, (uint32_t)in->op[1].items[index].value);
        mask &= ~alike;
    }
}

static void exit_lanes(warp *w, path *p, uint32_t mask)
{
    p->mask &= ~mask;
    w->live &= ~mask;
    w->cluster->progress++;
    if (!w->live && !--w->block->live_warps) {
        copies_check_finished(w->block);
        tensor_memory_finish(w->block);
    }
    barriers_notice_exit(w);
}

static bool has_converged(const warp *w, const path *p, const instruction *in, uint32_t mask)
{
    uint32_t needed = w->live;
    if (in->flow == FLOW_MEMBERS) {
        const uint32_t *members = narrow(w, &in->op[in->count - 1]);
        uint32_t named = 0;
        FOR_LANES (lane, mask) {
            if (!(members[lane] >> lane & 1))
                fault(w, lane, BAD_INSTRUCTION, "the lane is not in its own member mask %08x", members[lane]);
            named |= members[lane];
        }
        needed &= named;
    }
    if (needed & p->mask & ~mask)
        fault(w, NO_LANE, BAD_INSTRUCTION, "lanes %08x must take part, and the guard turns them off",
              needed & p->mask & ~mask);
    return !(needed & ~mask);
}

/* Anything that can change which lanes run next. */
static void step_carefully(warp *w, path *p, const instruction *in, uint32_t mask)
{
    if (in->flow == FLOW_BRANCH) {
        branch(w, p, in, mask);
    } else if (in->flow == FLOW_EXIT) {
        exit_lanes(w, p, mask);
    } else {
        w->stalled = in->flow != FLOW_MAY_STALL && !has_converged(w, p, in, mask);
        if (!w->stalled)
            in->run(w, in, mask);
        p->resting = w->stalled;
        p->pc -= w->stalled;
    }
}

/* Runs until every path waits, or a loop comes round after `slice` instructions. */
static void run_warp(warp *w, uint32_t slice)
{
    const instruction *code = w->cluster->launch->program->code.items;
    uint32_t executed = 0;
    for (uint32_t i = 0; i < w->path_count; i++)
        w->paths[i].resting = false;
    for (path *p; (p = earliest_path(w));) {
        const instruction *in;
        uint32_t mask;
        do {
            in = w->at = &code[p->pc++];
            mask = in->guard ? p->mask & true_lanes(w, in->guard) : p->mask;
            executed++;
            if (mask && in->touches_wgmma_registers)
                wgmma_check_registers(w, in);
            if (mask && in->flow == FLOW_PLAIN)
                in->run(w, in, mask);
        } while ((in->flow == FLOW_PLAIN || !mask) && w->path_count == 1);
        if (mask && in->flow != FLOW_PLAIN)
            step_carefully(w, p, in, mask);
        bool looped = in->flow == FLOW_BRANCH && mask && (in->op[0].kind != LABEL || in->op[0].value <= in - code);
        if (w->path_count > 1 || !p->mask)
            merge_paths(w);
        if (looped && !w->polled && executed > slice) {
            w->cluster->progress++;
            break;
        }
        w->polled &= !looped;
    }
    w->cluster->report->instructions += executed;
}

void cluster_run(cluster *c)
{
    warp *running[MAX_CLUSTER_WARPS];
    uint32_t count = c->warp_count, idle_rounds = 0;
    uint64_t limit = c->report->instructions + MAX_CLUSTER_INSTRUCTIONS;
    for (uint32_t i = 0; i < count; i++)
        running[i] = &c->warps[i];
    while (count) {
        uint64_t progress = c->progress;
        for (uint32_t left = count; left; left--) {
            uint32_t chosen = draw(c, left);
            warp *w = running[chosen];
            run_warp(w, draw(c, 4096));
            running[chosen] = running[left - 1];
            running[left - 1] = w->live ? w : running[--count];
        }
        idle_rounds = c->progress == progress ? idle_rounds + 1 : 0;
        if (idle_rounds > MAX_IDLE_ROUNDS)
            fault_deadlock(c, "every warp waits, or spins on something that no running warp will change");
        if (c->report->instructions > limit)
            fault_deadlock(c, "one block ran 400 million instructions, which is taken for an endless loop");
    }
}
