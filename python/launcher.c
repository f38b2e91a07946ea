/* The Python package's launcher, on Python's stable ABI. It knows no operation and checks no tensor.
 *
 * Python checks a call once, and stores a `Launch` (see _launch.py) under the call's form: all that the checks read.
 * A later call of that form only needs its addresses and numbers written into the launch's operands.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <nvfp4.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { ALIGNMENT = 16, MAX_LEAVES = 16 * NVFP4_MAX_GROUPS, STREAM_LOCKS = 61, CAPTURE_ACTIVE = 1 };

/* Launch's fields. */
enum { PLAN, GPU, OPERANDS, SOURCES, ALLOCATIONS, RESULT, LIST_LENGTH, WORKSPACE, CHECKS_OVERLAP };

/* What `connect` is given, in _runtime.py. */
enum {
    TENSOR_TYPE,
    PARAMETER_TYPE,
    DTYPE_TYPE,
    HANDLE_OFFSET,
    EMPTY,
    ALLOCATE,
    FREE,
    CURRENT_STREAM,
    ENTER_GPU,
    LEAVE_GPU,
    IS_INTERCEPTED,
    COUNTERS,
    CHECK,
    C_FUNCTIONS,
    HOOK_COUNT
};

static PyObject *connection, *hooks[HOOK_COUNT], *requires_grad_name;
static size_t handle_offset; /* of the at::Tensor within a tensor's Python object */

/* The first ones are those of Shim, in _cuda.py. */
static struct {
    int32_t (*get_data_ptr)(void *tensor, void **address);
    int32_t (*get_dim)(void *tensor, int64_t *dimensions);
    int32_t (*get_sizes)(void *tensor, int64_t **sizes);
    int32_t (*get_strides)(void *tensor, int64_t **strides);
    int32_t (*get_dtype)(void *tensor, int32_t *dtype);
    int32_t (*get_device_type)(void *tensor, int32_t *type);
    int32_t (*get_device_index)(void *tensor, int32_t *index);
    bool (*grad_mode_is_enabled)(void);
    int (*capture_info)(nvfp4_stream stream, int *status, uint64_t *id);
    nvfp4_status (*run)(const nvfp4_plan *plan, const nvfp4_operand *operands, nvfp4_stream stream);
} native;

/* The calls on a stream share its counters, so two threads must not interleave their kernels. */
static pthread_mutex_t stream_locks[STREAM_LOCKS];

/* A form is a string of numbers. Each argument adds its kind and then what that kind has, so no two read alike. */
enum { A_NONE, A_BOOL, AN_INT, A_FLOAT, A_STRING, A_DTYPE, A_SEQUENCE, A_TENSOR, A_PARAMETER };
enum { NUMBER_BYTES = 10, TENSOR_NUMBERS = 7, FORM_ROOM = 1024 };

typedef struct form {
    uint8_t *bytes;
    size_t length, capacity;
    bool grad_enabled;
} form;

/* A call's arguments, with each list or tuple replaced by its items. It holds a reference to each. */
typedef struct call {
    size_t count;
    struct {
        PyObject *object;
        void *address;
    } leaves[MAX_LEAVES];
} call;

static PyObject *call_hook(int hook, PyObject *argument)
{
    return PyObject_CallFunctionObjArgs(hooks[hook], argument, NULL);
}

/* For a hook that cleans up, and so runs after an error too. The earlier error wins. */
static void undo_with(int hook, PyObject *argument)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(call_hook(hook, argument));
    if (type)
        PyErr_Restore(type, value, traceback);
}

/* Takes over a new reference, or NULL after an error. */
static bool is_false(PyObject *value)
{
    bool result = value && PyObject_IsTrue(value) == 0;
    Py_XDECREF(value);
    return result;
}

static bool is_instance(PyObject *object, int type_hook)
{
    return PyObject_TypeCheck(object, (PyTypeObject *)hooks[type_hook]);
}

/* Returns where to write up to that many more bytes, or NULL after an error. */
static uint8_t *reserve(form *f, size_t bytes)
{
    if (f->length + bytes > f->capacity) {
        size_t capacity = 2 * f->length + bytes + FORM_ROOM;
        uint8_t *larger = PyMem_Realloc(f->bytes, capacity);
        if (!larger)
            return (uint8_t *)PyErr_NoMemory();
        f->bytes = larger;
        f->capacity = capacity;
    }
    return f->bytes + f->length;
}

/* In LEB128, because the time to hash a form goes by its length. Returns the end. */
static uint8_t *put(uint8_t *at, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *at++ = (uint8_t)(number | 0x80);
    *at = (uint8_t)number;
    return at + 1;
}

/* The functions that describe return false for a call that has no form, as well as after an error. */

static bool describe_as(form *f, int kind, uint64_t number)
{
    uint8_t *at = reserve(f, 1 + NUMBER_BYTES);
    if (!at)
        return false;
    *at++ = (uint8_t)kind;
    f->length = (size_t)((kind == A_NONE ? at : put(at, number)) - f->bytes);
    return true;
}

static bool describe_string(form *f, PyObject *string)
{
    Py_ssize_t size = 0;
    const char *text = PyUnicode_AsUTF8AndSize(string, &size);
    uint8_t *at = text && describe_as(f, A_STRING, (uint64_t)size) ? reserve(f, (size_t)size) : NULL;
    if (!at)
        return false;
    memcpy(at, text, (size_t)size);
    f->length += (size_t)size;
    return true;
}

static void *handle_of(PyObject *tensor)
{
    return (char *)tensor + handle_offset;
}

static bool describe_tensor(form *f, PyObject *tensor, uintptr_t address)
{
    void *handle = handle_of(tensor);
    int64_t dimensions, *sizes, *strides;
    int32_t dtype, device_type, device_index;
    if (f->grad_enabled && !is_false(PyObject_GetAttr(tensor, requires_grad_name)))
        return false;
    if (native.get_dim(handle, &dimensions) || native.get_sizes(handle, &sizes) ||
        native.get_strides(handle, &strides) || native.get_dtype(handle, &dtype) ||
        native.get_device_type(handle, &device_type) || native.get_device_index(handle, &device_index))
        return false;
    uint8_t *at = reserve(f, (TENSOR_NUMBERS + 2 * (size_t)dimensions) * NUMBER_BYTES);
    if (!at)
        return false;
    /* A subclass may override what the checks read. */
    bool is_plain = (PyObject *)Py_TYPE(tensor) == hooks[TENSOR_TYPE];
    at = is_plain ? put(at, A_TENSOR) : put(put(at, A_PARAMETER), (uintptr_t)Py_TYPE(tensor));
    at = put(at, (uint64_t)dtype);
    at = put(at, (uint64_t)device_type);
    at = put(at, (uint64_t)device_index + 1);
    at = put(at, address ? address % ALIGNMENT : ALIGNMENT);
    at = put(at, (uint64_t)dimensions);
    for (int64_t i = 0; i < dimensions; i++)
        at = put(put(at, (uint64_t)sizes[i]), (uint64_t)strides[i]);
    f->length = (size_t)(at - f->bytes);
    return true;
}

static bool describe_value(form *f, PyObject *value)
{
    if (PyBool_Check(value))
        return describe_as(f, A_BOOL, value == Py_True);
    if (PyUnicode_CheckExact(value))
        return describe_string(f, value);
    if (PyLong_CheckExact(value)) {
        int overflow = 0;
        long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && describe_as(f, AN_INT, (uint64_t)number);
    }
    if (PyFloat_Check(value)) /* its value is read at each launch */
        return describe_as(f, A_FLOAT, 0);
    return is_instance(value, DTYPE_TYPE) && describe_as(f, A_DTYPE, (uintptr_t)value); /* there is one of each */
}

/* From here on, `f` is NULL if the form is not wanted. */
static bool describe_leaf(call *c, form *f, PyObject *leaf)
{
    if (c->count == MAX_LEAVES)
        return false;
    void **address = &c->leaves[c->count].address;
    Py_INCREF(leaf);
    c->leaves[c->count++].object = leaf;
    if (leaf == Py_None)
        return !f || describe_as(f, A_NONE, 0);
    if (!is_instance(leaf, TENSOR_TYPE))
        return !f || describe_value(f, leaf);
    if (f && (PyObject *)Py_TYPE(leaf) != hooks[TENSOR_TYPE] && !is_instance(leaf, PARAMETER_TYPE))
        return false;
    return native.get_data_ptr(handle_of(leaf), address) == 0 && (!f || describe_tensor(f, leaf, (uintptr_t)*address));
}

static bool describe_argument(call *c, form *f, PyObject *argument)
{
    if (!PyTuple_CheckExact(argument) && !PyList_CheckExact(argument))
        return describe_leaf(c, f, argument);
    Py_ssize_t count = PySequence_Size(argument);
    bool done = !f || describe_as(f, A_SEQUENCE, (uint64_t)count);
    for (Py_ssize_t i = 0; done && i < count; i++) {
        PyObject *item = PySequence_GetItem(argument, i);
        done = item && describe_leaf(c, f, item);
        Py_XDECREF(item);
    }
    return done;
}

/* Whatever it returns, the caller releases `c`. */
static bool describe(call *c, form *f, PyObject *arguments)
{
    c->count = 0;
    Py_ssize_t count = PyTuple_Size(arguments);
    bool done = count >= 0;
    for (Py_ssize_t i = 0; done && f && i < PyTuple_Size(hooks[IS_INTERCEPTED]); i++)
        done = is_false(PyObject_CallNoArgs(PyTuple_GetItem(hooks[IS_INTERCEPTED], i)));
    for (Py_ssize_t i = 0; done && i < count; i++)
        done = describe_argument(c, f, PyTuple_GetItem(arguments, i));
    return done;
}

static void release(call *c)
{
    for (size_t i = 0; i < c->count; i++)
        Py_DECREF(c->leaves[i].object);
}

/* None for a call that only PyTorch's dispatcher can take, such as one whose tensor has no address to give. */
static PyObject *form_of(call *c, PyObject *arguments)
{
    form f = {.grad_enabled = native.grad_mode_is_enabled()};
    bool has_form = describe(c, &f, arguments);
    PyObject *key = has_form ? PyBytes_FromStringAndSize((const char *)f.bytes, (Py_ssize_t)f.length) : NULL;
    PyMem_Free(f.bytes);
    return key || PyErr_Occurred() ? key : Py_NewRef(Py_None);
}

/* The new tensors become leaves after the arguments. */
static bool allocate(call *c, PyObject *allocations)
{
    bool done = true;
    for (Py_ssize_t i = 0; done && i < PyTuple_Size(allocations); i++) {
        PyObject *tensor = PyObject_CallObject(hooks[EMPTY], PyTuple_GetItem(allocations, i));
        done = tensor && describe_leaf(c, NULL, tensor);
        Py_XDECREF(tensor);
    }
    return done;
}

/* Describing fails with no error of its own. */
static PyObject *fail(void)
{
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "a call takes at most %d values, and tensors that have an address", MAX_LEAVES);
    return NULL;
}

/* Counters are never freed or moved, so the last ones found are kept, under the GIL. */
static bool find_counters(PyObject *gpu, nvfp4_stream stream, nvfp4_operand *counters)
{
    static struct place {
        unsigned long long gpu, stream, capture;
    } last_place;
    static uintptr_t last_address;
    int status = 0;
    uint64_t capture = 0;
    if (native.capture_info(stream, &status, &capture) != 0 || status != CAPTURE_ACTIVE)
        capture = 0;
    struct place place = {PyLong_AsSize_t(gpu), (uintptr_t)stream, capture};
    if (!last_address || memcmp(&place, &last_place, sizeof place) != 0) {
        PyObject *key = Py_BuildValue("KKK", place.gpu, place.stream, place.capture);
        PyObject *address = key ? PyObject_GetItem(hooks[COUNTERS], key) : NULL;
        Py_XDECREF(key);
        if (!address)
            return false;
        last_place = place;
        last_address = (uintptr_t)PyLong_AsVoidPtr(address);
        Py_DECREF(address);
    }
    counters->device = (const void *)last_address;
    return true;
}

/* An operand with a size holds an offset into its source, a tensor. One without takes its source's value. */
static bool fill(const call *c, const int32_t *sources, size_t count, nvfp4_operand *operands)
{
    for (size_t i = 0; i < count; i++) {
        if (sources[i] < 0)
            continue;
        if (operands[i].size)
            operands[i].device =
                (const void *)((uintptr_t)c->leaves[sources[i]].address + (uintptr_t)operands[i].device);
        else
            operands[i].value = PyFloat_AsDouble(c->leaves[sources[i]].object);
    }
    return !PyErr_Occurred();
}

/* The first operand is the output. */
static bool check_overlap(const nvfp4_operand *operands, size_t count)
{
    uintptr_t out = (uintptr_t)operands->device;
    for (size_t i = 1; i < count; i++) {
        uintptr_t other = (uintptr_t)operands[i].device;
        bool adds_in_place = operands[i].name == NVFP4_OPERAND_RESIDUAL && other == out;
        if (other && !adds_in_place && other < out + operands->size && out < other + operands[i].size) {
            PyErr_SetString(PyExc_ValueError, "out shares memory with another argument; it must have its own");
            return false;
        }
    }
    return true;
}

static nvfp4_status run(PyObject *launch, const nvfp4_operand *operands, nvfp4_stream stream)
{
    const nvfp4_plan *plan = PyLong_AsVoidPtr(PyTuple_GetItem(launch, PLAN));
    pthread_mutex_t *lock = &stream_locks[(uintptr_t)stream % STREAM_LOCKS];
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(lock);
    nvfp4_status status = native.run(plan, operands, stream);
    pthread_mutex_unlock(lock);
    PyEval_RestoreThread(thread);
    return status;
}

/* These two may also fail with a Python error, and then their status means nothing. */

/* The last two operands are the workspace and its counters. PyTorch reuses freed memory in its stream's order. */
static nvfp4_status run_with_workspace(PyObject *launch, nvfp4_operand *operands, size_t count, PyObject *stream)
{
    nvfp4_stream handle = PyLong_AsVoidPtr(stream);
    if (!find_counters(PyTuple_GetItem(launch, GPU), handle, &operands[count - 1]))
        return NVFP4_OK;
    PyObject *memory = PyObject_CallFunctionObjArgs(hooks[ALLOCATE], PyTuple_GetItem(launch, WORKSPACE), stream, NULL);
    if (!memory)
        return NVFP4_OK;
    operands[count - 2].device = PyLong_AsVoidPtr(memory);
    nvfp4_status status = run(launch, operands, handle);
    undo_with(FREE, memory);
    Py_DECREF(memory);
    return status;
}

static nvfp4_status run_on_current_stream(const call *c, PyObject *launch)
{
    PyObject *template = PyTuple_GetItem(launch, OPERANDS), *stream = NULL;
    size_t bytes = (size_t)PyBytes_Size(template), count = bytes / sizeof(nvfp4_operand) - 1;
    nvfp4_operand *operands = PyMem_Malloc(bytes);
    if (!operands) {
        PyErr_NoMemory();
        return NVFP4_OK;
    }
    memcpy(operands, PyBytes_AsString(template), bytes);
    if (fill(c, (const void *)PyBytes_AsString(PyTuple_GetItem(launch, SOURCES)), count, operands) &&
        (PyTuple_GetItem(launch, CHECKS_OVERLAP) != Py_True || check_overlap(operands, count)))
        stream = call_hook(CURRENT_STREAM, PyTuple_GetItem(launch, GPU));
    nvfp4_status status = NVFP4_OK;
    if (stream && PyObject_IsTrue(PyTuple_GetItem(launch, WORKSPACE)))
        status = run_with_workspace(launch, operands, count, stream);
    else if (stream)
        status = run(launch, operands, PyLong_AsVoidPtr(stream));
    Py_XDECREF(stream);
    PyMem_Free(operands);
    return status;
}

static PyObject *result_of(const call *c, PyObject *launch)
{
    Py_ssize_t first = PyLong_AsSsize_t(PyTuple_GetItem(launch, RESULT));
    Py_ssize_t length = PyLong_AsSsize_t(PyTuple_GetItem(launch, LIST_LENGTH));
    if (!length)
        return Py_NewRef(c->leaves[first].object);
    PyObject *list = PyList_New(length);
    for (Py_ssize_t i = 0; list && i < length; i++)
        PyList_SetItem(list, i, Py_NewRef(c->leaves[first + i].object));
    return list;
}

/* If `may_decline`, a call that the library refuses gives None. Nothing was launched then. */
static PyObject *run_launch(call *c, PyObject *launch, bool may_decline)
{
    PyObject *gpu = PyTuple_GetItem(launch, GPU), *previous = call_hook(ENTER_GPU, gpu);
    if (!previous)
        return NULL;
    bool allocated = allocate(c, PyTuple_GetItem(launch, ALLOCATIONS));
    nvfp4_status status = allocated ? run_on_current_stream(c, launch) : NVFP4_OK;
    if (previous != gpu) /* small numbers are one object each */
        undo_with(LEAVE_GPU, previous);
    Py_DECREF(previous);
    if (!allocated || PyErr_Occurred())
        return fail();
    if (status == NVFP4_OK)
        return result_of(c, launch);
    if (status == NVFP4_ERROR_INVALID_ARGUMENT && may_decline)
        Py_RETURN_NONE;
    return PyObject_CallFunction(hooks[CHECK], "i", (int)status);
}

static bool has_two_arguments(Py_ssize_t count)
{
    return count == 2 || PyErr_BadArgument();
}

static PyObject *launcher_form(PyObject *module, PyObject *arguments)
{
    (void)module;
    call c;
    PyObject *key = form_of(&c, arguments);
    release(&c);
    return key;
}

static PyObject *launcher_repeat(PyObject *module, PyObject *const *given, Py_ssize_t count)
{
    (void)module;
    if (!has_two_arguments(count))
        return NULL;
    call c;
    PyObject *key = form_of(&c, given[1]);
    PyObject *launch = key ? PyDict_GetItemWithError(given[0], key) : NULL, *result = NULL;
    if (launch) {
        Py_INCREF(launch);
        result = run_launch(&c, launch, true);
        Py_DECREF(launch);
    } else if (!PyErr_Occurred()) {
        result = Py_NewRef(Py_None);
    }
    Py_XDECREF(key);
    release(&c);
    return result;
}

static PyObject *launcher_launch(PyObject *module, PyObject *const *given, Py_ssize_t count)
{
    (void)module;
    if (!has_two_arguments(count))
        return NULL;
    call c;
    PyObject *result = describe(&c, NULL, given[1]) ? run_launch(&c, given[0], false) : fail();
    release(&c);
    return result;
}

static PyObject *launcher_connect(PyObject *module, PyObject *given)
{
    (void)module;
    if (PyTuple_Size(given) != HOOK_COUNT || PyBytes_Size(PyTuple_GetItem(given, C_FUNCTIONS)) != sizeof native)
        return PyErr_Format(PyExc_ImportError, "the launcher was built for another version of nvfp4; build it again");
    Py_XDECREF(connection);
    connection = Py_NewRef(given);
    for (int i = 0; i < HOOK_COUNT; i++)
        hooks[i] = PyTuple_GetItem(given, i);
    handle_offset = PyLong_AsSize_t(hooks[HANDLE_OFFSET]);
    memcpy(&native, PyBytes_AsString(hooks[C_FUNCTIONS]), sizeof native);
    Py_RETURN_NONE;
}

#define FAST(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

static PyMethodDef methods[] = {
    {"connect", launcher_connect, METH_O, "connect(connection): must come before the others"},
    {"form", launcher_form, METH_O, "form(arguments): their key in a dict of launches, or None"},
    {"repeat", FAST(launcher_repeat), "repeat(launches, arguments): the result, or None if no launch fits"},
    {"launch", FAST(launcher_launch), "launch(launch, arguments): the result"},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "launcher", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit_launcher(void);

PyMODINIT_FUNC PyInit_launcher(void)
{
    for (int i = 0; i < STREAM_LOCKS; i++)
        pthread_mutex_init(&stream_locks[i], NULL);
    requires_grad_name = PyUnicode_InternFromString("requires_grad");
    return PyErr_Occurred() ? NULL : PyModule_Create(&definition);
}
