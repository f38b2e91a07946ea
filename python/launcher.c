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
enum { PLAN, GPU, OPERANDS, SOURCES, ALLOCATIONS, RESULT, NEEDS_COUNTERS, CHECKS_OVERLAP };

/* What `connect` is given: Connection's fields, in _runtime.py. */
enum {
    TENSOR_TYPE,
    PARAMETER_TYPE,
    DTYPE_TYPE,
    ADDRESS,
    STRIDE,
    EMPTY,
    CURRENT_STREAM,
    ENTER_GPU,
    LEAVE_GPU,
    IS_GRAD_ENABLED,
    IS_INTERCEPTED,
    COUNTERS,
    CHECK,
    RUN,
    CAPTURE_INFO,
    HOOK_COUNT
};

static PyObject *connection, *hooks[HOOK_COUNT];
static PyObject *dtype_name, *device_name, *shape_name, *requires_grad_name;
static nvfp4_status (*run)(const nvfp4_plan *plan, const nvfp4_operand *operands, nvfp4_stream stream);
static int (*capture_info)(nvfp4_stream stream, int *status, uint64_t *id);

/* The calls on a stream share its counters, so two threads must not interleave their kernels. */
static pthread_mutex_t stream_locks[STREAM_LOCKS];

/* A call's arguments, with each list or tuple replaced by its items. */
typedef struct call {
    PyObject *leaves;
    PyObject *form; /* NULL if it is not wanted */
    bool grad_enabled;
    uintptr_t addresses[MAX_LEAVES];
} call;

static PyObject *call_hook(int hook, PyObject *argument)
{
    return PyObject_CallFunctionObjArgs(hooks[hook], argument, NULL);
}

/* These three take over a new reference, or NULL after an error. */

static bool append_new(PyObject *list, PyObject *item)
{
    bool done = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return done;
}

static bool is_false(PyObject *value)
{
    bool result = value && PyObject_IsTrue(value) == 0;
    Py_XDECREF(value);
    return result;
}

static bool to_address(PyObject *number, uintptr_t *address)
{
    if (!number)
        return false;
    *address = (uintptr_t)PyLong_AsVoidPtr(number);
    Py_DECREF(number);
    return *address || !PyErr_Occurred();
}

static bool is_instance(PyObject *object, int type_hook)
{
    return PyObject_TypeCheck(object, (PyTypeObject *)hooks[type_hook]);
}

/* The functions that describe return false for a call that has no form, as well as after an error. */

static bool describe_tensor(call *c, PyObject *tensor, uintptr_t *address)
{
    if (c->form && (PyObject *)Py_TYPE(tensor) != hooks[TENSOR_TYPE] && !is_instance(tensor, PARAMETER_TYPE))
        return false;
    if (c->grad_enabled && !is_false(PyObject_GetAttr(tensor, requires_grad_name)))
        return false;
    if (!to_address(call_hook(ADDRESS, tensor), address))
        return false;
    return !c->form || (append_new(c->form, PyObject_GetAttr(tensor, dtype_name)) &&
                        append_new(c->form, PyObject_GetAttr(tensor, shape_name)) &&
                        append_new(c->form, call_hook(STRIDE, tensor)) &&
                        append_new(c->form, PyObject_GetAttr(tensor, device_name)) &&
                        append_new(c->form, PyLong_FromLong(*address ? (long)(*address % ALIGNMENT) : -1)));
}

static bool describe_leaf(call *c, PyObject *leaf)
{
    Py_ssize_t index = PyList_Size(c->leaves);
    if (index == MAX_LEAVES || PyList_Append(c->leaves, leaf) != 0)
        return false;
    if (leaf == Py_None || PyUnicode_CheckExact(leaf) || PyLong_CheckExact(leaf) || PyBool_Check(leaf))
        return !c->form || PyList_Append(c->form, leaf) == 0;
    if (is_instance(leaf, TENSOR_TYPE))
        return describe_tensor(c, leaf, &c->addresses[index]);
    if (!c->form)
        return true;
    /* A float's value is read at each launch. */
    if (PyFloat_Check(leaf))
        return PyList_Append(c->form, (PyObject *)&PyFloat_Type) == 0;
    return is_instance(leaf, DTYPE_TYPE) && PyList_Append(c->form, leaf) == 0;
}

static bool describe_argument(call *c, PyObject *argument)
{
    if (!PyTuple_CheckExact(argument) && !PyList_CheckExact(argument))
        return describe_leaf(c, argument);
    Py_ssize_t count = PySequence_Size(argument);
    bool done =
        !c->form || (PyList_Append(c->form, Py_Ellipsis) == 0 && append_new(c->form, PyLong_FromSsize_t(count)));
    for (Py_ssize_t i = 0; done && i < count; i++) {
        PyObject *item = PySequence_GetItem(argument, i);
        done = item && describe_leaf(c, item);
        Py_XDECREF(item);
    }
    return done;
}

/* Whatever it returns, the caller releases c->leaves and c->form. */
static bool describe(call *c, PyObject *arguments, bool wants_form)
{
    c->leaves = PyList_New(0);
    c->form = wants_form ? PyList_New(0) : NULL;
    c->grad_enabled = wants_form && !is_false(call_hook(IS_GRAD_ENABLED, NULL));
    Py_ssize_t count = PyTuple_Size(arguments);
    bool done = !PyErr_Occurred();
    for (Py_ssize_t i = 0; done && wants_form && i < PyTuple_Size(hooks[IS_INTERCEPTED]); i++)
        done = is_false(PyObject_CallNoArgs(PyTuple_GetItem(hooks[IS_INTERCEPTED], i)));
    for (Py_ssize_t i = 0; done && i < count; i++)
        done = describe_argument(c, PyTuple_GetItem(arguments, i));
    return done;
}

/* None for a call that only PyTorch's dispatcher can take, such as one whose tensor has no address to give. */
static PyObject *form_of(call *c, PyObject *arguments)
{
    bool has_form = describe(c, arguments, true);
    PyObject *form = has_form ? PyList_AsTuple(c->form) : NULL;
    Py_CLEAR(c->form);
    c->grad_enabled = false;
    if (has_form || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_RuntimeError)))
        return form;
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* The new tensors become leaves after the arguments. */
static bool allocate(call *c, PyObject *allocations)
{
    bool done = true;
    for (Py_ssize_t i = 0; done && i < PyTuple_Size(allocations); i++) {
        PyObject *tensor = PyObject_CallObject(hooks[EMPTY], PyTuple_GetItem(allocations, i));
        done = tensor && describe_leaf(c, tensor);
        Py_XDECREF(tensor);
    }
    return done;
}

static bool find_counters(PyObject *gpu, nvfp4_stream stream, nvfp4_operand *counters)
{
    int status = 0;
    uint64_t capture = 0;
    if (capture_info(stream, &status, &capture) != 0 || status != CAPTURE_ACTIVE)
        capture = 0;
    PyObject *key = Py_BuildValue("OKK", gpu, (unsigned long long)(uintptr_t)stream, (unsigned long long)capture);
    uintptr_t address = 0;
    bool found = key && to_address(PyObject_GetItem(hooks[COUNTERS], key), &address);
    Py_XDECREF(key);
    counters->device = (const void *)address;
    return found;
}

/* An operand with a size holds an offset into its source, a tensor. One without takes its source's value. */
static bool fill(const call *c, const int32_t *sources, size_t count, nvfp4_operand *operands)
{
    for (size_t i = 0; i < count; i++) {
        if (sources[i] < 0)
            continue;
        if (operands[i].size)
            operands[i].device = (const void *)(c->addresses[sources[i]] + (uintptr_t)operands[i].device);
        else
            operands[i].value = PyFloat_AsDouble(PyList_GetItem(c->leaves, sources[i]));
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

/* Returns false after a Python error. The counters, if there are any, come last before the end's marker. */
static bool run_on_current_stream(call *c, PyObject *launch, nvfp4_status *status)
{
    PyObject *gpu = PyTuple_GetItem(launch, GPU), *template = PyTuple_GetItem(launch, OPERANDS);
    uintptr_t stream = 0;
    if (!to_address(call_hook(CURRENT_STREAM, gpu), &stream) || !allocate(c, PyTuple_GetItem(launch, ALLOCATIONS)))
        return false;
    size_t bytes = (size_t)PyBytes_Size(template), count = bytes / sizeof(nvfp4_operand) - 1;
    nvfp4_operand *operands = PyMem_Malloc(bytes);
    if (!operands)
        return PyErr_NoMemory();
    memcpy(operands, PyBytes_AsString(template), bytes);
    bool ready = fill(c, (const void *)PyBytes_AsString(PyTuple_GetItem(launch, SOURCES)), count, operands) &&
                 (PyTuple_GetItem(launch, CHECKS_OVERLAP) != Py_True || check_overlap(operands, count)) &&
                 (PyTuple_GetItem(launch, NEEDS_COUNTERS) != Py_True ||
                  find_counters(gpu, (nvfp4_stream)stream, &operands[count - 1]));
    if (ready) {
        const nvfp4_plan *plan = PyLong_AsVoidPtr(PyTuple_GetItem(launch, PLAN));
        PyThreadState *thread = PyEval_SaveThread();
        pthread_mutex_lock(&stream_locks[stream % STREAM_LOCKS]);
        *status = run(plan, operands, (nvfp4_stream)stream);
        pthread_mutex_unlock(&stream_locks[stream % STREAM_LOCKS]);
        PyEval_RestoreThread(thread);
    }
    PyMem_Free(operands);
    return ready;
}

static void leave_gpu(PyObject *previous)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(call_hook(LEAVE_GPU, previous));
    if (type)
        PyErr_Restore(type, value, traceback);
}

/* If `may_decline`, a call that the library refuses gives None. Nothing was launched then. */
static PyObject *run_launch(call *c, PyObject *launch, bool may_decline)
{
    PyObject *gpu = PyTuple_GetItem(launch, GPU), *previous = call_hook(ENTER_GPU, gpu);
    if (!previous)
        return NULL;
    nvfp4_status status = NVFP4_OK;
    bool ran = run_on_current_stream(c, launch, &status);
    if (previous != gpu) /* small numbers are one object each */
        leave_gpu(previous);
    Py_DECREF(previous);
    if (!ran || PyErr_Occurred())
        return NULL;
    if (status == NVFP4_OK)
        return PyObject_GetItem(c->leaves, PyTuple_GetItem(launch, RESULT));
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
    PyObject *form = form_of(&c, arguments);
    Py_XDECREF(c.leaves);
    return form;
}

static PyObject *launcher_repeat(PyObject *module, PyObject *const *given, Py_ssize_t count)
{
    (void)module;
    if (!has_two_arguments(count))
        return NULL;
    call c;
    PyObject *form = form_of(&c, given[1]);
    PyObject *launch = form ? PyDict_GetItemWithError(given[0], form) : NULL, *result = NULL;
    if (launch) {
        Py_INCREF(launch);
        result = run_launch(&c, launch, true);
        Py_DECREF(launch);
    } else if (!PyErr_Occurred()) {
        result = Py_NewRef(Py_None);
    }
    Py_XDECREF(form);
    Py_XDECREF(c.leaves);
    return result;
}

static PyObject *launcher_launch(PyObject *module, PyObject *const *given, Py_ssize_t count)
{
    (void)module;
    if (!has_two_arguments(count))
        return NULL;
    call c;
    PyObject *result = describe(&c, given[1], false) ? run_launch(&c, given[0], false) : NULL;
    Py_XDECREF(c.leaves);
    return result;
}

static PyObject *launcher_connect(PyObject *module, PyObject *given)
{
    (void)module;
    if (PyTuple_Size(given) != HOOK_COUNT)
        return PyErr_Format(PyExc_ImportError, "the launcher was built for another version of nvfp4; build it again");
    Py_XDECREF(connection);
    connection = Py_NewRef(given);
    for (int i = 0; i < HOOK_COUNT; i++)
        hooks[i] = PyTuple_GetItem(given, i);
    *(void **)&run = PyLong_AsVoidPtr(hooks[RUN]);
    *(void **)&capture_info = PyLong_AsVoidPtr(hooks[CAPTURE_INFO]);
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
    dtype_name = PyUnicode_InternFromString("dtype");
    device_name = PyUnicode_InternFromString("device");
    shape_name = PyUnicode_InternFromString("shape");
    requires_grad_name = PyUnicode_InternFromString("requires_grad");
    return PyErr_Occurred() ? NULL : PyModule_Create(&definition);
}
