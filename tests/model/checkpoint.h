/* Writes small checkpoints, of headers alone, into the test's own folder. */
#ifndef NV4_TESTS_MODEL_CHECKPOINT_H
#define NV4_TESTS_MODEL_CHECKPOINT_H

#include "model/model.h"

const char *checkpoint_folder(void);
void write_bytes(const char *name, const void *bytes, size_t length);
void write_text(const char *name, const char *text);
/* A safetensors file that claims a header of `claimed` bytes. */
void write_header(const char *name, const char *header, uint64_t claimed);

/* These collect tensors, which the next write_shard takes. Shapes are written as "4, 8". */
void add_tensor(const char *name, const char *dtype, const char *shape);
void add_modelopt(const char *layer, int rows, int k);
void add_compressed(const char *layer, int rows, int k);
/* Separate ModelOpt experts. `gate` is NULL for ungated ones. */
void add_experts(const char *group, int count, const char *gate, const char *up, const char *down, int hidden,
                 int inter);
void write_shard(const char *name);
void write_checkpoint(const char *config);

extern nv4_engine expected_engine; /* transformers, until a test says otherwise */

/* The problems must be exactly these, in any order. They are separated by spaces, and have no token range or types.
 * For one engine, constant_weights=1 goes without saying. */
void expect_problems(int tp, int ep, const char *problems);
void expect_report(int tp, int ep, const char *part);
/* The message must name the file, and hold the cause. */
void expect_refusal(int tp, int ep, const char *file, const char *cause);

#endif
