/* Calls graphs that `gc build` has compiled, on the GPU or the CPU. Link with -lgcrun.
 *
 * A function that can fail returns NULL on success, and else an error that the caller frees. It writes its last
 * argument only on success. Strings are UTF-8. Any thread may use any object, and several may at once. */
#ifndef GCRUN_H
#define GCRUN_H

#include <dlpack/dlpack.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gcrun_program gcrun_program;
typedef struct gcrun_outputs gcrun_outputs;
typedef struct gcrun_error gcrun_error;

/* An input, or one of its fields if the name is a path such as "points.x". Exactly one of `tensor` and `json` is set.
 * A tensor has the declared type of number, with int32 days since 1970 for a date and int64 microseconds for a
 * timestamp. It may have any strides and be on any device, and is never written. `json` is any value, as the command
 * line takes it. */
typedef struct {
    const char *name;
    const DLTensor *tensor;
    const char *json;
} gcrun_input;

/* Later releases may add kinds. */
enum {
    GCRUN_ERROR_ARTIFACT = 1, /* the artifact is missing, damaged or of another version */
    GCRUN_ERROR_DEVICE = 2,   /* the device cannot be used, or has failed; the message says if the process must restart */
    GCRUN_ERROR_INPUT = 3,    /* an argument, a name, a type or a shape is wrong, or an input is missing */
    GCRUN_ERROR_FAULT = 4,    /* the graph failed, for example by an index out of range */
    GCRUN_ERROR_MEMORY = 5    /* the device or the host has too little memory */
};

/* Loads the artifact in a folder on "auto", "gpu", "gpu:N" or "cpu". It is machine code: load only those you trust. */
gcrun_error *gcrun_load(const char *folder, const char *device, gcrun_program **program);

/* The name of the program's device. It lives as long as the program. */
const char *gcrun_device(const gcrun_program *program);

/* Makes a program that has these inputs already, uploaded and laid out once for all its calls. The memory of their
 * tensors must stay valid and unchanged until it, and any program that is bound from it, has been freed. */
gcrun_error *gcrun_bind(const gcrun_program *program, const gcrun_input *inputs, size_t count, void *stream,
                        gcrun_program **bound);

/* Runs the graph, and waits for it. An input that is left out takes its default. On a GPU it runs after the work in
 * `stream`, which is a cudaStream_t, or NULL for the default stream. On the CPU, tensors on a GPU are read after that
 * work. If a tensor is in pinned host memory, this and gcrun_bind first wait for all streams. */
gcrun_error *gcrun_call(const gcrun_program *program, const gcrun_input *inputs, size_t count, void *stream,
                        gcrun_outputs **outputs);

/* An output of numbers, or such a field of one by its path, where it lies. It is dense and row-major, and lives as long
 * as `outputs`, which may be freed once the work that reads it is in the call's stream. */
gcrun_error *gcrun_output(const gcrun_outputs *outputs, const char *path, DLTensor *tensor);

/* The same, on the host. */
gcrun_error *gcrun_output_on_host(const gcrun_outputs *outputs, const char *path, DLTensor *tensor);

/* Any output or field, as JSON that lives as long as `outputs`. */
gcrun_error *gcrun_output_json(const gcrun_outputs *outputs, const char *path, const char **json);

/* One of the GCRUN_ERROR values. */
int gcrun_error_kind(const gcrun_error *error);

/* The cause and the place. It lives as long as the error. */
const char *gcrun_error_message(const gcrun_error *error);

/* These take NULL too. Outputs and bound programs may outlive the program that made them. */
void gcrun_program_free(gcrun_program *program);
void gcrun_outputs_free(gcrun_outputs *outputs);
void gcrun_error_free(gcrun_error *error);

#ifdef __cplusplus
}
#endif

#endif
