#include "tune/explorer.h"

#include <math.h>
#include <stdlib.h>

enum { SPREAD = 36, FAILURES_TO_GIVE_UP = 9, CRASH_WEIGHT = 3, OUTSIDER_PICKS = 3 };

static const double OUTSIDER_RATIO = 3;  /* a family estimated this much slower than the best gets few tries */
static const double LEADER_MARGIN = 1.1; /* leaders this close to the best have their neighbours tried */
static const double FAMILY_MARGIN = 1.3; /* and so has the best of each family, when this close */

static int lane_for(nv4_explorer *explorer, int pin, const nv4_candidate *candidate)
{
    for (int i = 0; i < explorer->lane_count; i++)
        if (explorer->lanes[i].pin == pin && explorer->lanes[i].family == candidate->variant.family)
            return i;
    nv4_lane *lanes = realloc(explorer->lanes, (size_t)(explorer->lane_count + 1) * sizeof *lanes);
    if (!lanes)
        return -1;
    explorer->lanes = lanes;
    lanes[explorer->lane_count] =
        (nv4_lane){.family = candidate->variant.family, .pin = pin, .least_estimate_us = candidate->estimate_us};
    return explorer->lane_count++;
}

nvfp4_status nv4_explorer_add(nv4_explorer *explorer, int pin, const nv4_candidate *candidates, int count)
{
    nv4_entry *entries = realloc(explorer->entries, (size_t)(explorer->entry_count + count) * sizeof *entries);
    if (entries)
        explorer->entries = entries;
    for (int i = 0; i < count; i++) {
        int lane = entries ? lane_for(explorer, pin, &candidates[i]) : -1;
        if (lane < 0)
            return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for %d variants", count);
        entries[explorer->entry_count++] = (nv4_entry){.candidate = candidates[i], .lane = lane};
    }
    if (pin >= explorer->pin_count)
        explorer->pin_count = pin + 1;
    return NVFP4_OK;
}

void nv4_explorer_free(nv4_explorer *explorer)
{
    free(explorer->entries);
    free(explorer->lanes);
    *explorer = (nv4_explorer){0};
}

static int knobs_apart(const nv4_variant *a, const nv4_variant *b)
{
    int count = 0;
    for (int i = 0; i < a->family->knob_count; i++)
        count += a->knobs[i] != b->knobs[i];
    return count;
}

int nv4_explorer_find(const nv4_explorer *explorer, const nv4_variant *variant, int start)
{
    for (int i = start; i < explorer->entry_count; i++) {
        const nv4_variant *other = &explorer->entries[i].candidate.variant;
        if (other->family == variant->family && knobs_apart(other, variant) == 0)
            return i;
    }
    return NV4_NO_ENTRY;
}

int nv4_explorer_pin_of(const nv4_explorer *explorer, int entry)
{
    return explorer->lanes[explorer->entries[entry].lane].pin;
}

void nv4_explorer_pick(nv4_explorer *explorer, int entry)
{
    nv4_entry *picked = &explorer->entries[entry];
    picked->state = NV4_ENTRY_PICKED;
    explorer->lanes[picked->lane].picked++;
    explorer->picked++;
    for (int i = 0; i < explorer->entry_count; i++) {
        nv4_entry *other = &explorer->entries[i];
        if (other->lane != picked->lane || other->state != NV4_ENTRY_UNTRIED)
            continue;
        int apart = knobs_apart(&other->candidate.variant, &picked->candidate.variant);
        if (other->novelty == 0 || apart < other->novelty)
            other->novelty = apart;
    }
}

void nv4_explorer_timed(nv4_explorer *explorer, int entry, double us)
{
    explorer->entries[entry].state = NV4_ENTRY_TIMED;
    explorer->entries[entry].us = us;
    explorer->lanes[explorer->entries[entry].lane].timed++;
}

void nv4_explorer_failed(nv4_explorer *explorer, int entry, bool crashed)
{
    explorer->entries[entry].state = NV4_ENTRY_FAILED;
    explorer->lanes[explorer->entries[entry].lane].failures += crashed ? CRASH_WEIGHT : 1;
}

int nv4_explorer_leaders(const nv4_explorer *explorer, int pin, double margin, int leaders[NV4_MAX_LEADERS])
{
    const nv4_entry *entries = explorer->entries;
    int count = 0;
    for (int i = 0; i < explorer->entry_count; i++) {
        if (entries[i].state != NV4_ENTRY_TIMED || nv4_explorer_pin_of(explorer, i) != pin)
            continue;
        int place = count < NV4_MAX_LEADERS ? count++ : count;
        for (; place > 0 && entries[i].us < entries[leaders[place - 1]].us; place--)
            if (place < NV4_MAX_LEADERS)
                leaders[place] = leaders[place - 1];
        if (place < NV4_MAX_LEADERS)
            leaders[place] = i;
    }
    while (count > 1 && entries[leaders[count - 1]].us > margin * entries[leaders[0]].us)
        count--;
    return count;
}

/* ---- The spread ------------------------------------------------------------------------------- */

static bool is_given_up(const nv4_lane *lane)
{
    return lane->timed == 0 && lane->failures >= FAILURES_TO_GIVE_UP;
}

static double best_us(const nv4_explorer *explorer, int lane)
{
    double best = HUGE_VAL;
    for (int i = 0; i < explorer->entry_count; i++)
        if (explorer->entries[i].lane == lane && explorer->entries[i].state == NV4_ENTRY_TIMED)
            best = fmin(best, explorer->entries[i].us);
    return best;
}

/* Far behind another family under its pin: by the clock where both were timed, else by estimate. */
static bool is_outsider(const nv4_explorer *explorer, int index)
{
    const nv4_lane *lane = &explorer->lanes[index];
    for (int i = 0; i < explorer->lane_count && lane->picked >= OUTSIDER_PICKS; i++) {
        const nv4_lane *rival = &explorer->lanes[i];
        if (i == index || rival->pin != lane->pin || is_given_up(rival))
            continue;
        if (lane->timed >= OUTSIDER_PICKS && rival->timed
                ? best_us(explorer, index) > OUTSIDER_RATIO / 2 * best_us(explorer, i)
                : lane->least_estimate_us > OUTSIDER_RATIO * rival->least_estimate_us)
            return true;
    }
    return false;
}

/* Cheap by estimate, but unlike those already picked, since the estimate is blind to some knobs. */
static int freshest_in_lane(const nv4_explorer *explorer, int lane)
{
    int best = NV4_NO_ENTRY;
    double best_score = 0;
    for (int i = 0; i < explorer->entry_count; i++) {
        const nv4_entry *entry = &explorer->entries[i];
        if (entry->lane != lane || entry->state != NV4_ENTRY_UNTRIED)
            continue;
        double score = entry->candidate.estimate_us * (1 + (entry->novelty ? 0.6 / entry->novelty : 0));
        if (best == NV4_NO_ENTRY || score < best_score) {
            best = i;
            best_score = score;
        }
    }
    return best;
}

/* From the lane that has had the fewest tries: of one pin, or of all with NV4_NO_PIN. */
static int propose_spread(const nv4_explorer *explorer, int pin)
{
    int best = NV4_NO_ENTRY, fewest = 0;
    for (int i = 0; i < explorer->lane_count; i++) {
        const nv4_lane *lane = &explorer->lanes[i];
        if (lane->pin == NV4_NO_PIN || (pin != NV4_NO_PIN && lane->pin != pin) || is_given_up(lane))
            continue;
        if (best != NV4_NO_ENTRY && lane->picked >= fewest)
            continue;
        if (pin == NV4_NO_PIN && !explorer->exhaustive && is_outsider(explorer, i))
            continue;
        int entry = freshest_in_lane(explorer, i);
        if (entry != NV4_NO_ENTRY) {
            best = entry;
            fewest = lane->picked;
        }
    }
    return best;
}

int nv4_explorer_propose_essential(const nv4_explorer *explorer)
{
    for (int pin = 0; pin < explorer->pin_count; pin++) {
        bool served = false;
        for (int i = 0; i < explorer->entry_count && !served; i++) {
            nv4_entry_state state = explorer->entries[i].state;
            served = (state == NV4_ENTRY_PICKED || state == NV4_ENTRY_TIMED) && nv4_explorer_pin_of(explorer, i) == pin;
        }
        int entry = served ? NV4_NO_ENTRY : propose_spread(explorer, pin);
        if (entry != NV4_NO_ENTRY)
            return entry;
    }
    return NV4_NO_ENTRY;
}

/* ---- Neighbours ------------------------------------------------------------------------------- */

/* Entries are in the order of their estimates, so this is the cheapest. */
static int untried_neighbour(const nv4_explorer *explorer, int leader)
{
    const nv4_entry *of = &explorer->entries[leader];
    for (int i = 0; i < explorer->entry_count; i++) {
        const nv4_entry *entry = &explorer->entries[i];
        if (entry->lane == of->lane && entry->state == NV4_ENTRY_UNTRIED && entry->novelty == 1 &&
            knobs_apart(&entry->candidate.variant, &of->candidate.variant) == 1)
            return i;
    }
    return NV4_NO_ENTRY;
}

static int neighbour_of_family_leader(const nv4_explorer *explorer, int lane, double limit_us)
{
    double us = best_us(explorer, lane);
    for (int i = 0; i < explorer->entry_count && us <= limit_us; i++) {
        const nv4_entry *entry = &explorer->entries[i];
        if (entry->lane == lane && entry->state == NV4_ENTRY_TIMED && entry->us == us)
            return untried_neighbour(explorer, i);
    }
    return NV4_NO_ENTRY;
}

static int propose_neighbour(const nv4_explorer *explorer, int pin)
{
    int leaders[NV4_MAX_LEADERS];
    int count = nv4_explorer_leaders(explorer, pin, LEADER_MARGIN, leaders);
    if (count == 0)
        return NV4_NO_ENTRY;
    int entry = untried_neighbour(explorer, leaders[0]);
    for (int lane = 0; lane < explorer->lane_count && entry == NV4_NO_ENTRY; lane++)
        if (explorer->lanes[lane].pin == pin)
            entry = neighbour_of_family_leader(explorer, lane, FAMILY_MARGIN * explorer->entries[leaders[0]].us);
    for (int i = 1; i < count && entry == NV4_NO_ENTRY; i++)
        entry = untried_neighbour(explorer, leaders[i]);
    return entry;
}

int nv4_explorer_propose(const nv4_explorer *explorer, bool roam)
{
    int entry = explorer->picked < SPREAD || explorer->exhaustive ? propose_spread(explorer, NV4_NO_PIN) : NV4_NO_ENTRY;
    for (int i = 0; i < explorer->pin_count && entry == NV4_NO_ENTRY; i++)
        entry = propose_neighbour(explorer, (explorer->picked + i) % explorer->pin_count);
    return entry == NV4_NO_ENTRY && roam ? propose_spread(explorer, NV4_NO_PIN) : entry;
}
