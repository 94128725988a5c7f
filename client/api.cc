// The C API's functions: they check their arguments, and let no exception out.

#include <weir/quantity.hpp>

#include "base/directory.hpp"
#include "base/messages.hpp"
#include "base/rpc_client.hpp"
#include "client/handles.hpp"
#include "client/permit.hpp"

struct weir_runtime {
  std::filesystem::path directory;
};

struct weir_queue {
  std::unique_ptr<weir::native::NativeQueue> queue;
};

struct weir_permit final : weir::native::Permit {
  using Permit::Permit;
};

namespace {

using namespace weir;
using native::guarded;
using native::refuse;

Duration duration_of(int64_t nanoseconds) { return nanoseconds < 0 ? Duration::max() : Duration{nanoseconds}; }

Result<std::filesystem::path> reachable_directory(const char* named) {
  const std::filesystem::path directory =
      named != nullptr ? std::filesystem::absolute(named) : WEIR_TRY(find_runtime_directory());
  WEIR_TRY(control::Client::connect(directory));
  return directory;
}

Result<std::shared_ptr<native::Source>> source_of(const weir_runtime* runtime, const std::string& name) {
  Duration timeout = default_timeout;
  if (const char* text = std::getenv(timeout_variable); text != nullptr && *text != '\0') {
    const Result<Duration> parsed = parse_duration(text);
    if (!parsed) return bad_input({}, "{}: {}", timeout_variable, parsed.error().message);
    timeout = *parsed;
  }
  std::shared_ptr<native::Source> source;
  if (name.find("::") < name.find('/')) {
    const std::filesystem::path directory =
        runtime != nullptr ? runtime->directory : WEIR_TRY(find_runtime_directory());
    source = WEIR_TRY(native::daemon_source(directory, name));
  } else {
    source = WEIR_TRY(native::hosted_source(name));
  }
  source->timeout = timeout;
  return source;
}

/// `data` is null for a request that has none. Unlike a file's transfer, it fails if any of its pieces does.
int64_t call_on_blocks(weir_stack* stack, Op op, const void* data, uint64_t size, uint64_t offset) {
  const auto make = [&]() -> int64_t {
    native::BlockingCall call{*stack->stack};
    const iovec part{const_cast<void*>(data), size};
    int64_t result = moves_data(op) ? call.transfer(op, {}, {&part, 1}, offset, 0, [] { return false; })
                                    : call.exchange_data(
                                          {.offset = offset, .size = size, .op = op}, 0, {}, {}, [](std::byte*) {},
                                          [](const std::byte*, int64_t) {});
    if (call.error() < 0) result = call.error();
    if (result >= 0 || call.is_explained()) return result;
    const auto error = static_cast<int>(-result);
    return refuse(error,
                  fmt::format("cannot {} {} bytes at {} of {}: {}", op_names.at(size_t(op)), size, offset,
                              in_quotes(stack->stack->source()->facts.mount), std::generic_category().message(error)));
  };
  return guarded(make, stack, moves_data(op) && size > 0 ? data : "");
}

}  // namespace

int weir_connect(const char* directory, weir_runtime** runtime) {
  const auto connect = [&] {
    const Result<std::filesystem::path> found = reachable_directory(directory);
    *runtime = found ? new weir_runtime{*found} : nullptr;
    return found ? 0 : refuse(found.error());
  };
  return guarded(connect, runtime);
}

void weir_disconnect(weir_runtime* runtime) { delete runtime; }

const char* weir_runtime_directory(const weir_runtime* runtime) { return runtime->directory.c_str(); }

int weir_open(weir_runtime* runtime, const char* name, weir_stack** stack) {
  const auto open = [&] {
    const auto source = source_of(runtime, name);
    *stack = source ? new weir_stack{std::make_shared<native::NativeStack>(*source)} : nullptr;
    return source ? 0 : refuse(source.error());
  };
  return guarded(open, name, stack);
}

void weir_close(weir_stack* stack) {
  if (stack != nullptr && stack->snapshot != 0) native::end_snapshot(*stack);
  delete stack;
}

int weir_share(weir_stack* stack, const char** directory, const char** name) {
  const auto share = [&] {
    native::Source& source = *stack->stack->source();
    if (const Result<> shared = source.share(); !shared) return refuse(shared.error());
    if (directory != nullptr) *directory = source.directory.c_str();
    if (name != nullptr) *name = source.facts.mount.c_str();
    return 0;
  };
  return guarded(share, stack);
}

uint64_t weir_size(const weir_stack* stack) { return stack->stack->source()->facts.size; }
uint64_t weir_alignment(const weir_stack* stack) { return stack->stack->source()->facts.alignment; }
uint32_t weir_device_queues(const weir_stack* stack) { return stack->stack->source()->facts.device_queues; }

void weir_set_timeout(weir_stack* stack, int64_t nanoseconds) {
  stack->stack->source()->timeout = duration_of(nanoseconds);
}

int64_t weir_read(weir_stack* stack, void* data, size_t size, uint64_t offset) {
  return call_on_blocks(stack, Op::read, data, size, offset);
}

int64_t weir_write(weir_stack* stack, const void* data, size_t size, uint64_t offset) {
  return call_on_blocks(stack, Op::write, data, size, offset);
}

int weir_flush(weir_stack* stack) { return static_cast<int>(call_on_blocks(stack, Op::sync, nullptr, 0, 0)); }

int weir_discard(weir_stack* stack, uint64_t size, uint64_t offset) {
  return static_cast<int>(call_on_blocks(stack, Op::discard, nullptr, size, offset));
}

int weir_queue_open(weir_stack* stack, uint32_t depth, size_t buffer_size, weir_queue** queue) {
  const auto open = [&] {
    if (stack->snapshot != 0) return refuse(EINVAL, "a snapshot has no queues");
    auto opened = native::NativeQueue::open(stack->stack->source(), depth, buffer_size);
    *queue = opened ? new weir_queue{std::move(*opened)} : nullptr;
    return opened ? 0 : refuse(opened.error());
  };
  return guarded(open, stack, queue);
}

void weir_queue_close(weir_queue* queue) { delete queue; }

void* weir_queue_buffer(const weir_queue* queue) { return queue->queue->buffer().data(); }

int weir_submit(weir_queue* queue, const weir_request* requests, uint32_t count) {
  return count == 0 ? 0 : guarded([&] { return queue->queue->submit({requests, count}); }, queue, requests);
}

int weir_reap(weir_queue* queue, weir_completion* completions, uint32_t least, uint32_t most,
              int64_t timeout_nanoseconds) {
  const auto reap = [&] { return queue->queue->reap({completions, most}, least, duration_of(timeout_nanoseconds)); };
  return guarded(reap, queue, completions);
}

int weir_queue_descriptor(weir_queue* queue) {
  return guarded([&] { return queue->queue->descriptor(); }, queue);
}

namespace {

int ask_for(const weir_stack& stack, const weir_call& call, bool takes_replies, weir_permit*& permit) {
  permit = nullptr;
  if (call.struct_size != sizeof call)
    return refuse(EINVAL, "struct_size is not that of a weir_call that this libweir knows");
  if (call.op >= op_names.size()) return refuse(EINVAL, fmt::format("no op has the number {}", call.op));
  auto made = std::make_unique<weir_permit>(stack.stack, call, takes_replies);
  const int error = made->ask();
  if (error == 0) permit = made.release();
  return error;
}

}  // namespace

int weir_ask(weir_stack* stack, uint32_t op, const char* path, uint64_t size, weir_permit** permit) {
  const weir_call call{sizeof call, op, path, nullptr, size, unknown_offset, 0, 0};
  return guarded([&] { return ask_for(*stack, call, false, *permit); }, stack, permit);
}

int weir_ask_call(weir_stack* stack, const weir_call* call, weir_permit** permit) {
  return guarded([&] { return ask_for(*stack, *call, true, *permit); }, stack, call, permit);
}

const char* weir_permit_path(const weir_permit* permit) { return permit != nullptr ? permit->path(0) : nullptr; }

const char* weir_permit_target(const weir_permit* permit) { return permit != nullptr ? permit->path(1) : nullptr; }

const void* weir_permit_answer(const weir_permit* permit, size_t* size) {
  const auto answer = permit != nullptr ? permit->answer() : std::nullopt;
  if (size != nullptr) *size = answer ? answer->size() : 0;
  return answer ? answer->data() : nullptr;
}

void weir_report(weir_permit* permit, int64_t result) {
  const std::unique_ptr<weir_permit> owned{permit};
  if (permit == nullptr) return;
  guarded([&] {
    permit->report(result);
    return 0;
  });
}
