// A pool of threads that runs tasks, one at a time. pool.py is its only caller.
//
// One thread leads a task: it goes through the launches, and offers each one's groups to the
// workers, taking its own share. That is the calling thread, unless Python has to handle signals
// meanwhile. Then the caller hands the task to the deputy, and can cancel it.

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
#define LINE _Alignas(128)  // on a cache line of its own

enum { MAX_THREADS = 1024, STACK_BYTES = 8 << 20, LEAVE = SIGURG };
// In nanoseconds: a wait spins, then offers its core to others, and then sleeps.
enum { SPIN = 2000, YIELD = 200000, PATIENCE = 50000000 };
enum status { DONE, BUSY, RUNNING };

// A launch of `count` groups or, with no `entry`, `count` other tasks in order.
struct task {
    struct pool *pool;
    void (*entry)(const void *arguments, int64_t group);
    const void *data;  // the arguments, or the other tasks
    int64_t count;
    int64_t times;
    const uint8_t *flag;  // if there is one, the task repeats only while it is not zero
};

// A number that only grows, and that threads can wait for.
struct counter {
    LINE _Atomic int64_t value;
    atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t grown;
};

// A thread's own share of each launch. Its groups are numbered through all launches, so a thread
// that is late cannot take a stale one.
struct share {
    LINE _Atomic int64_t taken;
    _Atomic int64_t end;
    int64_t shift;  // from those numbers to the launch's
};

struct thread {
    struct share share;
    struct pool *pool;
    pthread_t id;
    bool started;
};

struct pool {
    atomic_int busy;  // with a task; pool.py reads this
    int waiting;      // callers
    pthread_mutex_t mutex;
    pthread_cond_t free;
    int size;
    bool staffed;
    atomic_bool cancelled, closing;
    struct thread threads[MAX_THREADS];  // the deputy, and then the workers

    struct counter offered, finished;  // groups
    const struct task *launch;
    atomic_int shares;

    struct counter handed, returned;  // tasks, to and from the deputy
    const struct task *_Atomic delegated;
};

// ---- The processor

#if defined(__x86_64__)
enum { IEEE_MODE = 0x1F80 };
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3Fu; }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
static void relax(void) { __builtin_ia32_pause(); }
static void flush_streamed_stores(void) { __builtin_ia32_sfence(); }
#elif defined(__aarch64__)
enum { IEEE_MODE = 0 };
static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static void relax(void) { __asm__ volatile("isb"); }
static void flush_streamed_stores(void) {}
#else
#error "the cpu backend is written for x86-64 and 64-bit ARM"
#endif

// ---- Waiting

static int64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static struct timespec out_of_patience(void) {
    int64_t time = now(CLOCK_REALTIME) + PATIENCE;
    return (struct timespec){time / 1000000000, time % 1000000000};
}

// Wakes at most `count` sleepers.
static void advance(struct counter *counter, int64_t count) {
    counter->value += count;
    if (!counter->sleepers) return;
    pthread_mutex_lock(&counter->mutex);
    for (int n = 0; n < count && n < counter->sleepers; n++) pthread_cond_signal(&counter->grown);
    pthread_mutex_unlock(&counter->mutex);
}

// Whether it has reached `target`, which only a wait that is not `patient` can fail to see.
static bool await(struct counter *counter, int64_t target, bool patient) {
    if (counter->value >= target) return true;
    for (int64_t start = now(CLOCK_MONOTONIC), waited = 0; waited < YIELD;) {
        waited < SPIN ? relax() : (void)sched_yield();
        if (counter->value >= target) return true;
        waited = now(CLOCK_MONOTONIC) - start;
    }
    struct timespec deadline = out_of_patience();
    pthread_mutex_lock(&counter->mutex);
    counter->sleepers++;
    for (int late = 0; counter->value < target && !late;)
        late = patient ? pthread_cond_wait(&counter->grown, &counter->mutex)
                       : pthread_cond_timedwait(&counter->grown, &counter->mutex, &deadline);
    counter->sleepers--;
    pthread_mutex_unlock(&counter->mutex);
    return counter->value >= target;
}

// A newcomer queues behind those who wait, so that a thread that launches in a loop starves nobody.
static bool acquire(struct pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    if (pool->busy || pool->waiting) {
        struct timespec deadline = out_of_patience();
        pool->waiting++;
        while (!pthread_cond_timedwait(&pool->free, &pool->mutex, &deadline) && pool->busy) {}
        pool->waiting--;
    }
    bool acquired = !pool->busy;
    if (acquired) atomic_store_explicit(&pool->busy, true, memory_order_relaxed);
    pthread_mutex_unlock(&pool->mutex);
    return acquired;
}

static void release(struct pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    atomic_store_explicit(&pool->busy, false, memory_order_release);
    if (pool->waiting) pthread_cond_signal(&pool->free);
    pthread_mutex_unlock(&pool->mutex);
}

// ---- Running

// A kernel takes no lock and allocates nothing, so a signal can jump out of it at any point.
struct way_out {
    struct pool *pool;
    sigjmp_buf place;
};
static _Thread_local struct way_out *volatile way_out;

// A signal that is late, or is somebody else's, finds nothing cancelled.
static void leave(int signal) {
    (void)signal;
    struct way_out *way = way_out;
    if (!way || !way->pool->cancelled) return;
    way_out = 0;
    siglongjmp(way->place, 1);
}

static void run_group(const struct task *launch, int64_t group) {
    struct way_out here;
    here.pool = launch->pool;
    if (!sigsetjmp(here.place, 0) && !launch->pool->cancelled) {
        way_out = &here;
        launch->entry(launch->data, group);
        way_out = 0;
    }
    flush_streamed_stores();
}

// Neighbours share cache lines, so it takes runs of groups, which shorten so that all end together.
static int64_t take_from(struct pool *pool, struct share *share) {
    int64_t next = share->taken, count = 0;
    for (int64_t left; (left = share->end - next) > 0;) {
        int64_t end = next + 1 + left / 4;
        if (!atomic_compare_exchange_weak(&share->taken, &next, end)) continue;
        // The launch cannot change before these groups have been reported as finished.
        count += end - next;
        for (; next < end && !pool->closing && !pool->cancelled; next++)
            run_group(pool->launch, next + share->shift);
        next = share->taken;
    }
    return count;
}

// First its own share, whose data may still be in its caches, and then what is left of the others.
static void take_groups(struct pool *pool, int me) {
    int64_t count = 0;
    for (int n = 0, shares = pool->shares; n < shares; n++)
        count += take_from(pool, &pool->threads[(me + n) % shares].share);
    if (count) advance(&pool->finished, count);
}

static void *work(void *thread) {
    struct pool *pool = ((struct thread *)thread)->pool;
    set_float_mode(IEEE_MODE);
    for (;;) {
        int64_t seen = pool->offered.value;
        take_groups(pool, (struct thread *)thread - pool->threads);
        if (pool->closing) return 0;
        await(&pool->offered, seen + 1, true);
    }
}

static void start(struct pool *pool, int number, void *(*body)(void *)) {
    struct thread *thread = &pool->threads[number];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);  // `local` arrays live there
    sigset_t blocked, before;  // so that signals for the process go to Python's threads
    sigfillset(&blocked);
    int own[] = {LEAVE, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF};
    for (unsigned n = 0; n < sizeof own / sizeof *own; n++) sigdelset(&blocked, own[n]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    thread->pool = pool;
    thread->started = !pthread_create(&thread->id, &attributes, body, thread);
    pthread_sigmask(SIG_SETMASK, &before, 0);
    pthread_attr_destroy(&attributes);
}

// Workers start when they are first needed. One that cannot be started leaves more for the others.
static void staff(struct pool *pool) {
    for (int n = 1; n < pool->size && !pool->staffed; n++) start(pool, n, work);
    pool->staffed = true;
}

static void launch(const struct task *task) {
    struct pool *pool = task->pool;
    if (task->count == 1) return run_group(task, 0);
    if (!pool->staffed) staff(pool);
    pool->launch = task;
    int shares = pool->shares = task->count < pool->size ? task->count : pool->size;
    for (int n = 0; n < shares; n++) {
        struct share *share = &pool->threads[n].share;
        int64_t first = task->count * n / shares, last = task->count * (n + 1) / shares;
        share->shift = first - share->end;
        atomic_store_explicit(&share->end, last - share->shift, memory_order_release);
    }
    advance(&pool->offered, task->count);
    take_groups(pool, 0);
    await(&pool->finished, pool->offered.value, true);
}

static void lead(const struct task *task) {
    const struct task *const *parts = task->data;
    for (int64_t turn = 0; task->flag ? *task->flag : turn < task->times; turn++) {
        if (task->pool->cancelled) return;
        if (task->entry) launch(task);
        else for (int64_t n = 0; n < task->count; n++) lead(parts[n]);
    }
}

static void *deputise(void *thread) {
    struct pool *pool = ((struct thread *)thread)->pool;
    set_float_mode(IEEE_MODE);
    for (;;) {
        await(&pool->handed, pool->returned.value + 1, true);
        if (pool->closing) return 0;
        lead(pool->delegated);
        pthread_mutex_lock(&pool->mutex);  // against `accel_cancel`
        pool->delegated = 0;
        pool->cancelled = false;
        pthread_mutex_unlock(&pool->mutex);
        release(pool);
        advance(&pool->returned, 1);
    }
}

// ---- What Python calls. No call waits for long, unless it runs the task itself.

EXPORT const int64_t accel_pool_bytes = sizeof(struct pool);

// Also makes an empty pool of one that a forked child has inherited.
EXPORT void accel_init(struct pool *pool, int threads) {
    *pool = (struct pool){.size = threads};
    pthread_mutex_init(&pool->mutex, 0);
    pthread_cond_init(&pool->free, 0);
    struct counter *counters[] = {&pool->offered, &pool->finished, &pool->handed, &pool->returned};
    for (int n = 0; n < 4; n++) {
        pthread_mutex_init(&counters[n]->mutex, 0);
        pthread_cond_init(&counters[n]->grown, 0);
    }
}

// The caller rounds like the workers, whatever mode some library has left it in.
static enum status lead_here(const struct task *task) {
    uint64_t mode = float_mode();
    if (mode != IEEE_MODE) set_float_mode(IEEE_MODE);
    lead(task);
    if (mode != IEEE_MODE) set_float_mode(mode);
    release(task->pool);
    return DONE;
}

EXPORT enum status accel_run(const struct task *task) {
    return acquire(task->pool) ? lead_here(task) : BUSY;
}

EXPORT enum status accel_wait(const struct task *task) {
    return await(&task->pool->returned, task->pool->handed.value, false) ? DONE : RUNNING;
}

// For one thread only, which is the one that handles signals.
EXPORT enum status accel_delegate(const struct task *task) {
    struct pool *pool = task->pool;
    if (!acquire(pool)) return BUSY;
    staff(pool);  // here, so that `accel_cancel` sees every thread
    if (!pool->threads[0].started) start(pool, 0, deputise);
    if (!pool->threads[0].started) return lead_here(task);
    pool->delegated = task;
    advance(&pool->handed, 1);
    return accel_wait(task);
}

// Ends the task if the deputy has it. The signal is borrowed only for that moment.
EXPORT void accel_cancel(const struct task *task) {
    struct pool *pool = task->pool;
    struct sigaction ours = {.sa_handler = leave, .sa_flags = SA_NODEFER | SA_RESTART}, theirs;
    pthread_mutex_lock(&pool->mutex);
    bool running = pool->delegated == task;
    if (running) pool->cancelled = true;
    pthread_mutex_unlock(&pool->mutex);
    if (!running) return;
    sigaction(LEAVE, &ours, &theirs);
    do {
        pthread_mutex_lock(&pool->mutex);  // or the pool might be closed meanwhile
        for (int n = 0; n < pool->size && pool->cancelled; n++)
            if (pool->threads[n].started) pthread_kill(pool->threads[n].id, LEAVE);
        pthread_mutex_unlock(&pool->mutex);
    } while (accel_wait(task) == RUNNING);
    signal(LEAVE, SIG_IGN);  // which discards those that are still pending
    sigaction(LEAVE, &theirs, 0);
}

// Ends the threads. They would start again for another task.
EXPORT enum status accel_close(struct pool *pool) {
    if (!acquire(pool)) return BUSY;
    pool->closing = true;
    advance(&pool->offered, pool->size);
    advance(&pool->handed, 1);
    for (int n = 0; n < pool->size; n++) {
        if (pool->threads[n].started) pthread_join(pool->threads[n].id, 0);
        pool->threads[n].started = false;
    }
    pool->finished.value = pool->offered.value;
    pool->returned.value = pool->handed.value;
    pool->closing = pool->staffed = false;
    release(pool);
    return DONE;
}
