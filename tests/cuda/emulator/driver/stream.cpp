// Streams, events and graphs. Work runs as late as CUDA allows: when something waits for it.
#include <chrono>
#include <deque>
#include <utility>
#include <vector>

#include "driver.h"

using namespace emulator;

namespace {

using Clock = std::chrono::steady_clock;
using Graph = std::vector<Work>;

constexpr int POLLS_BEFORE_PROGRESS = 1000;

struct Stream {
  Context* context;
  bool blocking;  // Ordered against the default stream.
  std::deque<Work> queue = {};
  size_t done = 0;
  int polls = 0;  // Since work last ran.
  std::shared_ptr<Graph> capture = {};
  bool capture_spoilt = false;
};

// A place in a stream, after everything that was in it when the mark was made.
struct Mark {
  std::shared_ptr<Stream> stream;
  size_t position = stream->done + stream->queue.size();

  bool reached() const { return stream->done >= position; }

  void reach() const {
    auto& fault = stream->context->fault;
    while (!fault && !reached()) {
      Work work = std::move(stream->queue.front());
      stream->queue.pop_front();
      try {
        work();
      } catch (const Error& error) {
        fault = error;
      }
      ++stream->done;
      stream->polls = 0;
    }
    if (fault) throw *fault;
  }

  // A poll must not take as long as a kernel, so only a caller that keeps polling has the work run.
  void poll() const {
    if (auto& fault = stream->context->fault) throw *fault;
    if (reached()) return;
    if (++stream->polls == POLLS_BEFORE_PROGRESS) reach();
    throw Error{CUDA_ERROR_NOT_READY, "device not ready"};
  }
};

struct Event {
  Context* context;
  bool timed;
  std::optional<Mark> mark = {};
  std::shared_ptr<Clock::time_point> time = {};
};

Handles<Stream> streams;
Handles<Event> events;
Handles<Graph> graphs;
// The work of a destroyed stream is still due, so streams stay here until it is done.
std::vector<std::shared_ptr<Stream>> all_streams;

// What all later work of a context waits for, even on a stream that is made later.
std::map<Context*, std::vector<Mark>> context_waits;

std::shared_ptr<Stream> new_stream(bool blocking) {
  std::erase_if(all_streams, [](auto& s) { return s.use_count() == 1 && s->queue.empty(); });
  return all_streams.emplace_back(std::make_shared<Stream>(Stream{&current(), blocking}));
}

std::shared_ptr<Stream> default_stream() {
  static std::map<Context*, std::shared_ptr<Stream>> defaults;
  auto& stream = defaults[&current()];
  return stream ? stream : stream = new_stream(true);
}

std::shared_ptr<Stream> resolve(CUstream handle) {
  return !handle || handle == CU_STREAM_LEGACY ? default_stream() : streams[handle];
}

void forbid_capture(Stream& stream) {
  stream.capture_spoilt |= bool(stream.capture);
  require(!stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
          "operation not permitted when stream is capturing");
}

// The default stream waits for every blocking stream, and each of those waits for it.
void order_against_default(const std::shared_ptr<Stream>& stream) {
  auto legacy = default_stream();
  for (auto& other : all_streams) {
    if (other->context != stream->context || !other->blocking || !stream->blocking) continue;
    if ((stream == legacy) == (other == legacy)) continue;
    forbid_capture(*other);
    if (Mark mark{other}; !mark.reached()) stream->queue.push_back([mark] { mark.reach(); });
  }
}

Mark end_of(CUstream handle) {
  auto stream = resolve(handle);
  forbid_capture(*stream);
  if (stream == default_stream()) order_against_default(stream);
  return {stream};
}

}  // namespace

void emulator::enqueue(CUstream handle, Work work) {
  auto stream = resolve(handle);
  require_current(stream->context, "stream");
  if (stream->capture) return stream->capture->push_back(std::move(work));
  order_against_default(stream);
  auto& waits = context_waits[stream->context];
  std::erase_if(waits, [](const Mark& mark) { return mark.reached(); });
  for (const Mark& mark : waits)
    if (mark.stream != stream) stream->queue.push_back([mark] { mark.reach(); });
  stream->queue.push_back(std::move(work));
}

bool emulator::is_capturing(CUstream handle) { return bool(resolve(handle)->capture); }

void emulator::finish(CUstream handle) { end_of(handle).reach(); }

void emulator::finish(Context& context) {
  for (auto& stream : all_streams) {
    if (stream->context != &context) continue;
    forbid_capture(*stream);
    Mark{stream}.reach();
  }
}

CUresult cuCtxSynchronize() {
  return api([&] { finish(current()); });
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return api([&] { streams.add(handle, new_stream(!(flags & CU_STREAM_NON_BLOCKING))); });
}

CUresult cuStreamDestroy(CUstream handle) {
  return api([&] { streams.remove(handle); });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return api([&] { finish(handle); });
}

CUresult cuStreamQuery(CUstream handle) {
  return api([&] { end_of(handle).poll(); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return api([&] {
    if (auto mark = events[event]->mark) enqueue(stream, [mark] { mark->reach(); });
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  bool timed = !(flags & CU_EVENT_DISABLE_TIMING);
  return api([&] { events.add(handle, std::make_shared<Event>(Event{&current(), timed})); });
}

CUresult cuEventDestroy(CUevent handle) {
  return api([&] { events.remove(handle); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return api([&] {
    auto event = events[handle];
    require_current(event->context, "event");
    require(!resolve(stream)->capture, CUDA_ERROR_NOT_SUPPORTED,
            "captured events are not emulated");
    event->time = std::make_shared<Clock::time_point>();
    enqueue(stream, [time = event->time] { *time = Clock::now(); });
    event->mark = end_of(stream);
  });
}

// The event is reached once all that any stream of the context has queued is done.
CUresult cuCtxRecordEvent(CUcontext context, CUevent handle) {
  return api([&] {
    auto event = events[handle];
    require_current(reinterpret_cast<Context*>(context), "context");
    require_current(event->context, "event");
    auto all = std::make_shared<Stream>(Stream{event->context, false});
    for (auto& stream : all_streams) {
      if (stream->context != event->context) continue;
      forbid_capture(*stream);
      if (Mark mark{stream}; !mark.reached()) all->queue.push_back([mark] { mark.reach(); });
    }
    event->mark = Mark{all};
  });
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent event) {
  return api([&] {
    require_current(reinterpret_cast<Context*>(context), "context");
    auto mark = events[event]->mark;
    if (!mark) return;
    for (auto& stream : all_streams)
      if (stream->context == &current()) forbid_capture(*stream);
    context_waits[&current()].push_back(*mark);
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return api([&] {
    if (auto mark = events[handle]->mark) mark->reach();
  });
}

CUresult cuEventQuery(CUevent handle) {
  return api([&] {
    if (auto mark = events[handle]->mark) mark->poll();
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return api([&] {
    for (auto event : {events[start], events[end]}) {
      require(event->timed && event->mark, CUDA_ERROR_INVALID_HANDLE, "the event has no time");
      require(event->mark->reached(), CUDA_ERROR_NOT_READY, "nothing has waited for the event");
    }
    auto elapsed = *events[end]->time - *events[start]->time;
    *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode) {
  return api([&] {
    auto stream = resolve(handle);
    require(stream != default_stream(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the default stream cannot be captured");
    require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    stream->capture = std::make_shared<Graph>();
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return api([&] {
    auto stream = resolve(handle);
    *status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream->capture_spoilt) *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return api([&] {
    auto stream = resolve(handle);
    auto capture = std::move(stream->capture);
    require(bool(capture), CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    require(!std::exchange(stream->capture_spoilt, false), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "something waited for the stream during capture");
    graphs.add(graph, capture);
  });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return api([&] { graphs.add(executable, std::make_shared<Graph>(*graphs[graph])); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return api([&] {
    for (const Work& work : *graphs[executable]) enqueue(stream, work);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return api([&] { graphs.remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return api([&] { graphs.remove(executable); });
}
