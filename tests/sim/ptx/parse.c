/* Reads a module's directives, scopes and operands, and gives each register its place. */
#include "ptx/decode.h"

#include <stdio.h>

enum { MAX_OPERANDS = 16, MAX_ITEMS = 255, CHUNK_OPERANDS = 4096, SINK = SPECIAL_COUNT };

typedef struct symbol {
    word name;
    uint32_t hash;
    uint32_t range; /* 64 for acc<64>, else 0 */
    operand value;  /* `at` is an index into the parser's variables */
} symbol;

/* Scopes that do not overlap share slots, which keeps a warp's registers in the host's cache. Lanes that have diverged
 * may be in two such scopes at once, so only registers of the same width share. */
typedef struct variable {
    uint32_t depth; /* among the live registers of its width */
    uint32_t at;
    bool wide, in_wgmma;
} variable;

typedef struct scope {
    size_t parent, first_symbol;
    uint32_t depth[2];
} scope;

typedef struct label {
    word name;
    size_t scope;
    operand value;
} label;

typedef struct label_use {
    word name;
    size_t scope;
    const char *statement;
    uint32_t line;
} label_use;

typedef struct parser {
    lexer lex;
    program *program;
    LIST(symbol) symbols;
    LIST(variable) variables;
    LIST(scope) scopes;
    LIST(label) labels;
    LIST(label_use) uses;
    size_t scope;
    uint32_t depth[2], max_depth[2];
    operand *spare;
    size_t spare_count;
    bool in_wgmma;
} parser;

static operand *keep(parser *p, const operand *items, size_t count, size_t room)
{
    if (p->spare_count < room) {
        p->spare = zeroed(CHUNK_OPERANDS, sizeof(operand));
        p->spare_count = CHUNK_OPERANDS;
        *APPEND(p->program->chunks) = p->spare;
    }
    operand *kept = memcpy(p->spare, items, count * sizeof *items);
    p->spare += room;
    p->spare_count -= room;
    return kept;
}

static operand group(parser *p, operand_kind kind, const operand *items, size_t count)
{
    return (operand){.kind = (uint8_t)kind, .count = (uint8_t)count, .items = keep(p, items, count, count)};
}

static bool same_word(word a, word b)
{
    return a.length == b.length && !memcmp(a.text, b.text, (size_t)a.length);
}

static void declare(parser *p, word name, uint32_t range, operand value)
{
    uint32_t hash = hash_bytes(name.text, (size_t)name.length);
    for (size_t i = p->scopes.items[p->scope].first_symbol; i < p->symbols.count; i++) {
        const symbol *other = &p->symbols.items[i];
        if (other->hash == hash && !other->range == !range && same_word(other->name, name))
            syntax_error(&p->lex, "%.*s is declared twice in one scope", name.length, name.text);
    }
    *APPEND(p->symbols) = (symbol){name, hash, range, value};
}

static bool find_symbol(const parser *p, word name, operand *result)
{
    word stem = name;
    while (stem.text[stem.length - 1] >= '0' && stem.text[stem.length - 1] <= '9')
        stem.length--;
    unsigned long index = stem.length < name.length ? strtoul(name.text + stem.length, NULL, 10) : UINT32_MAX;
    uint32_t hash = hash_bytes(name.text, (size_t)name.length), stem_hash = hash_bytes(stem.text, (size_t)stem.length);
    for (size_t i = p->symbols.count; i--;) {
        const symbol *s = &p->symbols.items[i];
        if (s->range ? s->hash == stem_hash && index < s->range && same_word(s->name, stem)
                     : s->hash == hash && same_word(s->name, name)) {
            *result = s->value;
            result->at += s->range ? (uint32_t)index : 0;
            return true;
        }
    }
    return false;
}

static operand special_operand(int index)
{
    return (operand){.kind = REGISTER, .bits = 32, .any_width = true, .at = (uint32_t)index};
}

static int find_special(word name)
{
    if (name.length > 2 && name.text[name.length - 2] == '.') {
        int axis = word_index((word){name.text + name.length - 1, 1}, "x y z");
        int triple = word_index((word){name.text, name.length - 2},
                                "%tid %ntid %ctaid %nctaid %clusterid %nclusterid %cluster_ctaid %cluster_nctaid");
        return axis < 0 || triple < 0 ? -1 : 3 * triple + axis;
    }
    if (word_index(name, "%clock %clock64 %globaltimer %globaltimer_lo") >= 0)
        return SPECIAL_TIME;
    int index = word_index(name, "%cluster_ctarank %cluster_nctarank %laneid %warpid %smid %nsmid %lanemask_eq "
                                 "%lanemask_lt %lanemask_le %lanemask_gt %lanemask_ge %dynamic_smem_size");
    return index < 0 ? -1 : SPECIAL_CLUSTER_CTARANK + index;
}

static operand use_label(parser *p, word name)
{
    *APPEND(p->uses) = (label_use){name, p->scope, p->lex.statement, p->lex.line};
    return (operand){.kind = LABEL, .value = (int64_t)p->uses.count - 1};
}

static operand parse_scalar(parser *p)
{
    lexer *l = &p->lex;
    bool negated = lex_accept(l, '!');
    if (!lex_at_word(l))
        return lex_constant(l);
    word name = lex_word(l);
    operand result;
    if (word_is(name, "_"))
        return special_operand(SINK);
    if (word_is(name, "WARP_SZ"))
        return (operand){.value = LANES};
    if (!find_symbol(p, name, &result)) {
        int index = find_special(name);
        if (index < 0)
            return use_label(p, name);
        if (index >= SPECIAL_CLUSTERID && index <= SPECIAL_CLUSTER_NCTARANK && p->program->target.number < 90)
            syntax_error(l, "%.*s needs sm_90 or later", name.length, name.text);
        result = special_operand(index);
    }
    if (result.kind == REGISTER && result.at < SPECIAL_COUNT)
        p->program->specials_used |= 1ull << result.at;
    else if (result.kind == REGISTER && p->in_wgmma)
        p->variables.items[result.at].in_wgmma = true;
    result.negated = negated;
    if (lex_peek(l) == '+' || lex_peek(l) == '-')
        result.value += lex_integer(l);
    return result;
}

static operand parse_operand(parser *p)
{
    lexer *l = &p->lex;
    operand items[MAX_ITEMS];
    size_t count = 0;
    if (lex_accept(l, '{')) {
        do {
            if (count == MAX_ITEMS)
                syntax_error(l, "a vector has more than %d elements", MAX_ITEMS);
            items[count++] = parse_scalar(p);
        } while (lex_accept(l, ','));
        lex_expect(l, '}');
        return group(p, VECTOR, items, count);
    }
    if (lex_accept(l, '[')) {
        items[count++] = parse_scalar(p);
        int64_t offset = items[0].kind == REGISTER ? items[0].value : 0;
        items[0].value -= offset;
        if (lex_accept(l, ','))
            items[count++] = parse_operand(p);
        lex_expect(l, ']');
        operand address = group(p, ADDRESS, items, count);
        address.value = offset;
        return address;
    }
    items[0] = parse_scalar(p);
    if (!lex_accept(l, '|'))
        return items[0];
    items[1] = parse_scalar(p);
    return group(p, PAIR, items, 2);
}

static void parse_instruction(parser *p, word mnemonic, const operand *guard)
{
    lexer *l = &p->lex;
    instruction in = {.line = l->line, .text = mnemonic.text, .guard = guard};
    operand operands[MAX_OPERANDS];
    bool is_wgmma = !strncmp(mnemonic.text, "wgmma.mma_async", 15);
    if (lex_peek(l) != ';') {
        do {
            if (in.count == MAX_OPERANDS)
                syntax_error(l, "too many operands");
            p->in_wgmma = is_wgmma && lex_peek(l) == '{';
            operands[in.count++] = parse_operand(p);
        } while (lex_accept(l, ','));
    }
    p->in_wgmma = false;
    lex_expect(l, ';');
    in.op = keep(p, operands, in.count, in.count > MIN_OPERANDS ? in.count : MIN_OPERANDS);
    *APPEND(p->program->code) = in;
}

static uint32_t type_width(parser *p, word name)
{
    int index = word_index((word){name.text + 1, name.length - 1}, TYPE_NAMES);
    if (index < 0)
        syntax_error(&p->lex, "unknown type %.*s", name.length, name.text);
    return type_bits((type)index);
}

static void parse_registers(parser *p)
{
    lexer *l = &p->lex;
    uint32_t bits = type_width(p, lex_word(l));
    bool wide = bits == 64;
    do {
        word name = lex_word(l);
        uint32_t range = 0;
        bool ranged = lex_accept(l, '<');
        if (ranged) {
            range = (uint32_t)lex_integer(l);
            lex_expect(l, '>');
            char last = name.text[name.length - 1];
            if (range > 1 << 20 || (last >= '0' && last <= '9'))
                syntax_error(l, "a range of registers needs a modest size and a name that ends in no digit");
            if (!range)
                continue;
        }
        declare(p, name, range, (operand){.kind = REGISTER, .bits = (uint8_t)bits, .at = (uint32_t)p->variables.count});
        for (uint32_t i = 0; i < (ranged ? range : 1); i++)
            *APPEND(p->variables) = (variable){.depth = p->depth[wide]++, .wide = wide};
        if (p->depth[wide] > p->max_depth[wide])
            p->max_depth[wide] = p->depth[wide];
    } while (lex_accept(l, ','));
    lex_expect(l, ';');
}

static void parse_extern(parser *p)
{
    lexer *l = &p->lex;
    if (!word_is(lex_word(l), ".shared"))
        syntax_error(l, "only .extern .shared is simulated");
    if (word_is(lex_word(l), ".align")) {
        lex_integer(l);
        lex_word(l);
    }
    declare(p, lex_word(l), 0, special_operand(SPECIAL_SHARED_BASE));
    lex_expect(l, '[');
    lex_expect(l, ']');
    lex_expect(l, ';');
}

static void parse_label(parser *p, word name)
{
    lexer *l = &p->lex;
    operand value = {.kind = LABEL, .value = (int64_t)p->program->code.count};
    if (lex_peek(l) == '.' && !strncmp(l->at, ".branchtargets", 14)) {
        operand targets[MAX_ITEMS];
        size_t count = 0;
        lex_word(l);
        do
            targets[count++] = use_label(p, lex_word(l));
        while (count < MAX_ITEMS && lex_accept(l, ','));
        lex_expect(l, ';');
        value = group(p, VECTOR, targets, count);
    }
    for (size_t i = 0; i < p->labels.count; i++)
        if (p->labels.items[i].scope == p->scope && same_word(p->labels.items[i].name, name))
            syntax_error(l, "the label %.*s is defined twice in one scope", name.length, name.text);
    *APPEND(p->labels) = (label){name, p->scope, value};
}

static void parse_statement(parser *p)
{
    lexer *l = &p->lex;
    const operand *guard = NULL;
    if (lex_accept(l, '@')) {
        operand predicate = parse_scalar(p);
        guard = keep(p, &predicate, 1, 1);
    }
    word first = lex_word(l);
    if (word_is(first, ".reg")) {
        parse_registers(p);
    } else if (word_is(first, ".extern")) {
        parse_extern(p);
    } else if (word_is(first, ".pragma")) {
        l->at += strcspn(l->at, ";");
        lex_expect(l, ';');
    } else if (first.text[0] == '.') {
        syntax_error(l, "the directive %.*s is not simulated", first.length, first.text);
    } else if (!guard && lex_accept(l, ':')) {
        parse_label(p, first);
    } else {
        parse_instruction(p, first, guard);
    }
}

static void parse_body(parser *p)
{
    lexer *l = &p->lex;
    do {
        char c = lex_peek(l);
        l->statement = l->at;
        if (!c)
            syntax_error(l, "the kernel's body is not closed");
        if (lex_accept(l, '{')) {
            *APPEND(p->scopes) = (scope){p->scope, p->symbols.count, {p->depth[0], p->depth[1]}};
            p->scope = p->scopes.count - 1;
        } else if (lex_accept(l, '}')) {
            const scope *closed = &p->scopes.items[p->scope];
            p->symbols.count = closed->first_symbol;
            memcpy(p->depth, closed->depth, sizeof p->depth);
            p->scope = closed->parent;
        } else {
            parse_statement(p);
        }
    } while (p->scope);
    operand none = {0};
    *APPEND(p->program->code) = (instruction){.line = l->line, .text = "ret", .op = keep(p, &none, 1, MIN_OPERANDS)};
}

static void parse_parameter(parser *p)
{
    lexer *l = &p->lex;
    program *result = p->program;
    uint32_t alignment = 0;
    if (!word_is(lex_word(l), ".param"))
        syntax_error(l, "expected .param");
    word next = lex_word(l);
    if (word_is(next, ".align")) {
        alignment = (uint32_t)lex_integer(l);
        next = lex_word(l);
    }
    uint32_t size = (type_width(p, next) + 7) / 8;
    alignment = alignment ? alignment : size;
    uint32_t offset = (uint32_t)align_up(result->parameter_bytes, alignment);
    declare(p, lex_word(l), 0, (operand){.kind = CONSTANT, .value = offset});
    if (lex_accept(l, '[')) {
        size *= (uint32_t)lex_integer(l);
        lex_expect(l, ']');
    }
    if (size > MAX_PARAMETER_BYTES || offset + size > MAX_PARAMETER_BYTES)
        syntax_error(l, "the parameters take more than %d bytes", MAX_PARAMETER_BYTES);
    *APPEND(result->parameters) = (parameter){offset, size};
    result->parameter_bytes = offset + size;
    if (alignment > result->parameter_alignment)
        result->parameter_alignment = alignment;
}

static void parse_entry(parser *p)
{
    lexer *l = &p->lex;
    program *result = p->program;
    if (result->name[0] || !result->target.number)
        syntax_error(l, "a module needs a .target, and then exactly one kernel");
    word name = lex_word(l);
    snprintf(result->name, sizeof result->name, "%.*s", name.length, name.text);
    if (lex_accept(l, '(') && !lex_accept(l, ')')) {
        do
            parse_parameter(p);
        while (lex_accept(l, ','));
        lex_expect(l, ')');
    }
    while (lex_peek(l) != '{') {
        l->statement = l->at;
        uint32_t *const fields[] = {result->required_threads, result->max_threads, result->required_cluster,
                                    &result->max_registers, &result->min_blocks};
        word directive = lex_word(l);
        if (word_is(directive, ".explicitcluster"))
            continue;
        int index = word_index(directive, ".reqntid .maxntid .reqnctapercluster .maxnreg .minnctapersm");
        if (index < 0 || (index == 2 && result->target.number < 90))
            syntax_error(l, "%.*s is not available", directive.length, directive.text);
        fields[index][0] = (uint32_t)lex_integer(l);
        for (int axis = 1; index < 3 && axis < 3; axis++)
            fields[index][axis] = lex_accept(l, ',') ? (uint32_t)lex_integer(l) : 1;
    }
    parse_body(p);
}

const char *architecture_parse(const char *text, architecture *result)
{
    if (strncmp(text, "sm_", 3) != 0)
        return NULL;
    char *end;
    *result = (architecture){.number = (int)strtol(text + 3, &end, 10)};
    if (*end == 'a' || *end == 'f')
        result->suffix = *end++;
    return result->number >= 50 ? end : NULL;
}

static void parse_module(parser *p)
{
    lexer *l = &p->lex;
    while (lex_peek(l)) {
        l->statement = l->at;
        word directive = lex_word(l);
        if (word_is(directive, ".version")) {
            lex_constant(l);
        } else if (word_is(directive, ".address_size")) {
            if (lex_integer(l) != 64)
                syntax_error(l, "addresses must have 64 bits");
        } else if (word_is(directive, ".target")) {
            if (!architecture_parse(lex_word(l).text, &p->program->target))
                syntax_error(l, "unknown target");
        } else if (word_is(directive, ".extern")) {
            parse_extern(p);
        } else if (word_is(directive, ".entry")) {
            parse_entry(p);
        } else if (!word_is(directive, ".visible")) {
            syntax_error(l, "%.*s is not simulated outside a kernel", directive.length, directive.text);
        }
    }
    if (!p->program->name[0])
        syntax_error(l, "the module has no kernel");
}

static void place_variables(parser *p)
{
    uint32_t narrow = SINK + 1, wide = narrow + p->max_depth[0], next = wide + 2 * p->max_depth[1];
    for (uint32_t i = 0; i < p->variables.count; i++) {
        variable *v = &p->variables.items[i];
        /* A wgmma uses its registers after their scope has closed, so they are never shared. */
        uint32_t index = i <= SINK ? i : v->wide ? wide + 2 * v->depth : v->in_wgmma ? next++ : narrow + v->depth;
        v->at = index * SLOT_BYTES;
    }
    p->program->register_slots = next;
}

static operand find_label(parser *p, const label_use *use)
{
    for (size_t in = use->scope; in; in = p->scopes.items[in].parent)
        for (size_t i = 0; i < p->labels.count; i++)
            if (p->labels.items[i].scope == in && same_word(p->labels.items[i].name, use->name))
                return p->labels.items[i].value;
    p->lex.statement = use->statement;
    p->lex.line = use->line;
    syntax_error(&p->lex, "%.*s is not declared", use->name.length, use->name.text);
}

/* Returns whether the operand holds a register that some wgmma names. */
static bool resolve(parser *p, operand *op)
{
    if (op->kind == REGISTER) {
        const variable *v = &p->variables.items[op->at];
        op->at = v->at;
        op->in_wgmma = v->in_wgmma;
        return v->in_wgmma;
    }
    if (op->kind == LABEL) {
        *op = find_label(p, &p->uses.items[op->value]);
        if (op->kind == LABEL)
            return false;
        *op = group(p, VECTOR, op->items, op->count);
    }
    bool in_wgmma = false;
    for (int i = 0; i < op->count; i++)
        in_wgmma |= resolve(p, &op->items[i]);
    return in_wgmma;
}

static bool parse(parser *p)
{
    if (setjmp(p->lex.escape))
        return false;
    *APPEND(p->scopes) = (scope){0};
    for (int i = 0; i <= SINK; i++)
        *APPEND(p->variables) = (variable){0};
    parse_module(p);
    place_variables(p);
    for (size_t i = 0; i < p->program->code.count; i++) {
        instruction *in = &p->program->code.items[i];
        if (in->guard)
            resolve(p, (operand *)in->guard);
        for (int j = 0; j < in->count; j++)
            in->touches_wgmma_registers |= resolve(p, &in->op[j]);
    }
    decode_program(p->program, &p->lex);
    return true;
}

program *program_load(const char *ptx, char error[MESSAGE_SIZE])
{
    program *result = zeroed(1, sizeof *result);
    result->source = checked(strdup(ptx));
    parser p = {.program = result, .lex = {.at = result->source, .statement = result->source, .line = 1}};
    p.lex.error = error;
    if (!parse(&p)) {
        program_free(result);
        result = NULL;
    }
    free(p.symbols.items);
    free(p.variables.items);
    free(p.scopes.items);
    free(p.labels.items);
    free(p.uses.items);
    return result;
}

void program_free(program *p)
{
    for (size_t i = 0; i < p->chunks.count; i++)
        free(p->chunks.items[i]);
    free((void *)p->chunks.items);
    free(p->parameters.items);
    free(p->code.items);
    free(p->constants.items);
    free(p->source);
    free(p);
}
