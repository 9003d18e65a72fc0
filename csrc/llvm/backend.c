/* llvmlite's Python layer takes one lock around every call, and needs the GIL between calls. LLVM
 * itself asks only that threads share no context and no target machine, so we call the functions
 * beneath that layer. numba shares the library, so no global option is touched. */
#include "llvm/backend.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *ref;
typedef const char *text;

#define FUNCTIONS(X)                                                                               \
    X(InitializeNativeTarget, void, (void))                                                        \
    X(InitializeNativeAsmPrinter, void, (void))                                                    \
    X(GetProcessTriple, void, (text *))                                                            \
    X(GetHostCPUName, void, (text *))                                                              \
    X(GetHostCPUFeatures, int, (text *))                                                           \
    X(DisposeString, void, (text))                                                                 \
    X(GetTargetFromTriple, ref, (text, text *))                                                    \
    X(CreateTargetMachine, ref, (ref, text, text, text, int, text, text, int, int, text))          \
    X(CreateTargetMachineData, ref, (ref))                                                         \
    X(CopyStringRepOfTargetData, void, (ref, text *))                                              \
    X(DisposeTargetData, void, (ref))                                                              \
    X(ContextCreate, ref, (void))                                                                  \
    X(ContextDispose, void, (ref))                                                                 \
    X(ParseAssembly, ref, (ref, text, text *))                                                     \
    X(SetTarget, void, (ref, text))                                                                \
    X(SetDataLayout, void, (ref, text))                                                            \
    X(VerifyModule, bool, (ref, text *))                                                           \
    X(DisposeModule, void, (ref))                                                                  \
    X(CreatePipelineTuningOptions, ref, (void))                                                    \
    X(DisposePipelineTuningOptions, void, (ref))                                                   \
    X(CreatePassBuilder, ref, (ref, ref))                                                          \
    X(DisposePassBuilder, void, (ref))                                                             \
    X(PTOSetLoopVectorization, void, (ref, bool))                                                  \
    X(buildPerModuleDefaultPipeline, ref, (ref, int))                                              \
    X(CreateNewModulePassManager, ref, (void))                                                     \
    X(module_AddSROAPass, void, (ref))                                                             \
    X(module_AddSimplifyCFGPass, void, (ref))                                                      \
    X(module_AddADCEPass, void, (ref))                                                             \
    X(RunNewModulePassManager, void, (ref, ref, ref))                                              \
    X(DisposeNewModulePassManger, void, (ref))                                                     \
    X(TargetMachineEmitToMemory, ref, (ref, ref, int, text *))                                     \
    X(GetBufferStart, text, (ref))                                                                 \
    X(GetBufferSize, size_t, (ref))                                                                \
    X(DisposeMemoryBuffer, void, (ref))

#define DESCRIBE(name, result, parameters) "LLVMPY_" #name ";" #result ";" #parameters "\n"
const char backend_signatures[] = FUNCTIONS(DESCRIBE);

#define DECLARE(name, result, parameters) result(*name) parameters;
static struct {
    FUNCTIONS(DECLARE)
} llvm;

/* Setting one up costs as much as a small kernel, so each is kept for the next request. */
typedef struct machine {
    struct machine *next;
    ref handle;
    text layout;
    char *cpu, *features;
    int level;
} machine;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static text triple;
static ref native_target; /* set last, once the library is ready */
static machine *idle_machines;

/* ---- Answers ---- */

static backend_answer copy_of(text bytes, size_t size) {
    char *copy = malloc(size);
    return (backend_answer){copy ? memcpy(copy, bytes, size) : NULL, size, false};
}

static backend_answer joined(text first, char between, text second, bool failed) {
    char *both;
    int size = asprintf(&both, "%s%c%s", first, between, second ? second : "");
    return (backend_answer){size < 0 ? NULL : both, (size_t)size, failed};
}

/* Frees LLVM's `message`. */
static backend_answer failure(text what, text message) {
    backend_answer answer = joined(what, '\n', message, true);
    llvm.DisposeString(message);
    return answer;
}

/* ---- The library ---- */

static backend_answer load(const backend_request *request) {
    void *library = dlopen(request->library, RTLD_NOW | RTLD_LOCAL);
    bool complete = library;
#define FIND(name, result, parameters)                                                             \
    complete = complete && (llvm.name = (result(*) parameters)dlsym(library, "LLVMPY_" #name));
    FUNCTIONS(FIND)
    if (!complete)
        return joined("cannot load llvmlite's library:", ' ', dlerror(), true);
    llvm.InitializeNativeTarget();
    llvm.InitializeNativeAsmPrinter();
    if (!*request->triple)
        llvm.GetProcessTriple(&triple);
    else if (!(triple = strdup(request->triple)))
        return (backend_answer){.failed = true};
    text message = NULL;
    native_target = llvm.GetTargetFromTriple(triple, &message);
    return native_target ? (backend_answer){0} : failure("LLVM lacks this CPU", message);
}

static backend_answer describe_host(void) {
    text cpu = NULL, features = NULL;
    llvm.GetHostCPUName(&cpu);
    llvm.GetHostCPUFeatures(&features); /* It cannot list them on every platform. */
    backend_answer answer = joined(cpu, ',', features, false);
    llvm.DisposeString(cpu);
    llvm.DisposeString(features);
    return answer;
}

/* ---- Target machines ---- */

static machine *new_machine(const backend_request *request) {
    machine *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    made->cpu = strdup(request->cpu);
    made->features = strdup(request->features);
    made->level = request->level;
    if (made->cpu && made->features)
        made->handle = llvm.CreateTargetMachine(native_target, triple, made->cpu, made->features,
                                                made->level, "pic", "small", 0, 0, "");
    if (!made->handle) {
        free(made->cpu);
        free(made->features);
        free(made);
        return NULL;
    }
    ref data = llvm.CreateTargetMachineData(made->handle);
    llvm.CopyStringRepOfTargetData(data, &made->layout);
    llvm.DisposeTargetData(data);
    return made;
}

static bool suits(const machine *each, const backend_request *request) {
    return each->level == request->level && !strcmp(each->cpu, request->cpu) &&
           !strcmp(each->features, request->features);
}

static machine *take_machine(const backend_request *request) {
    pthread_mutex_lock(&lock);
    machine **link = &idle_machines;
    while (*link && !suits(*link, request))
        link = &(*link)->next;
    machine *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&lock);
    return found ? found : new_machine(request);
}

static void give_back(machine *used) {
    pthread_mutex_lock(&lock);
    used->next = idle_machines;
    idle_machines = used;
    pthread_mutex_unlock(&lock);
}

/* ---- Compiling ---- */

/* The planner has vectorised and unrolled already, and the back end does its own common
 * subexpressions, loop-invariant motion and strength reduction. What remains is to turn stack
 * slots into registers. */
static ref few_passes(void) {
    ref passes = llvm.CreateNewModulePassManager();
    llvm.module_AddSROAPass(passes);
    llvm.module_AddSimplifyCFGPass(passes);
    llvm.module_AddADCEPass(passes);
    return passes;
}

/* Older releases of llvmlite take a level for size too, which the newer ones never read. */
static ref all_passes(ref builder, int level) {
    void (*build)(void) = (void (*)(void))llvm.buildPerModuleDefaultPipeline;
    return ((ref (*)(ref, int, int))build)(builder, level, 0);
}

static void optimise(ref module, const machine *target, bool thoroughly) {
    ref options = llvm.CreatePipelineTuningOptions();
    llvm.PTOSetLoopVectorization(options, true);
    ref builder = llvm.CreatePassBuilder(target->handle, options);
    ref passes = thoroughly && target->level ? all_passes(builder, target->level) : few_passes();
    llvm.RunNewModulePassManager(passes, module, builder);
    llvm.DisposeNewModulePassManger(passes);
    llvm.DisposePassBuilder(builder);
    llvm.DisposePipelineTuningOptions(options);
}

static backend_answer compile_module(ref module, const machine *target, bool thoroughly) {
    text message = NULL;
    llvm.SetTarget(module, triple);
    llvm.SetDataLayout(module, target->layout);
    if (llvm.VerifyModule(module, &message))
        return failure("invalid LLVM IR", message);
    llvm.DisposeString(message);
    message = NULL;
    optimise(module, target, thoroughly);
    ref buffer = llvm.TargetMachineEmitToMemory(target->handle, module, true, &message);
    if (!buffer)
        return failure("LLVM made no machine code", message);
    backend_answer object = copy_of(llvm.GetBufferStart(buffer), llvm.GetBufferSize(buffer));
    llvm.DisposeMemoryBuffer(buffer);
    return object;
}

static backend_answer compile(text source, const machine *target) {
    /* A context never frees its types and constants, so each module gets a new one. */
    ref context = llvm.ContextCreate();
    text message = NULL;
    ref module = llvm.ParseAssembly(context, source, &message);
    bool thoroughly = !strncmp(source, BACKEND_THOROUGHLY, strlen(BACKEND_THOROUGHLY));
    backend_answer answer = module ? compile_module(module, target, thoroughly)
                                   : failure("LLVM IR parsing error", message);
    if (module)
        llvm.DisposeModule(module);
    llvm.ContextDispose(context);
    return answer;
}

backend_answer backend_ask(const backend_request *request) {
    pthread_mutex_lock(&lock);
    backend_answer answer = native_target ? (backend_answer){0} : load(request);
    pthread_mutex_unlock(&lock);
    if (answer.failed)
        return answer;
    if (!*request->source)
        return describe_host();
    machine *target = take_machine(request);
    if (!target)
        return joined("LLVM has no target machine for", ' ', request->cpu, true);
    answer = compile(request->source, target);
    give_back(target);
    return answer;
}
