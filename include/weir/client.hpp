// <weir/weir.h> with RAII handles and spans. Opening throws; a request returns the bytes moved or a negated errno.
#pragma once

#include <weir/weir.h>

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

namespace weir::client {

class Error : public std::runtime_error {
 public:
  explicit Error(int error_number) : std::runtime_error{weir_last_error()}, number{error_number} {}

  int number;
};

namespace detail {

inline int checked(int result) {
  if (result < 0) throw Error{-result};
  return result;
}

template <class Handle, void (*close)(Handle*)>
struct Closer {
  void operator()(Handle* handle) const { close(handle); }
};

template <class Handle, void (*close)(Handle*)>
using Owner = std::unique_ptr<Handle, Closer<Handle, close>>;

template <class Handle, class Open>
Handle* opened(Open open) {
  Handle* handle = nullptr;
  checked(open(&handle));
  return handle;
}

inline void report_nothing(weir_permit* permit) { weir_report(permit, 0); }

}  // namespace detail

inline void set_context(const std::string& tag) { weir_set_context(tag.c_str()); }
inline void clear_context() { weir_set_context(nullptr); }

class Runtime {
 public:
  explicit Runtime(const char* directory = nullptr)
      : handle_{detail::opened<weir_runtime>([&](auto made) { return weir_connect(directory, made); })} {}

  [[nodiscard]] weir_runtime* get() const { return handle_.get(); }

 private:
  detail::Owner<weir_runtime, weir_disconnect> handle_;
};

/// A Permit that is destroyed without a call to `report` reports 0 bytes moved.
class Permit {
 public:
  explicit Permit(weir_permit* handle) : handle_{handle} {}

  void report(int64_t result) { weir_report(handle_.release(), result); }

 private:
  detail::Owner<weir_permit, detail::report_nothing> handle_;
};

class Stack {
 public:
  /// `name` is the name of a mounted stack, or the path of a stack file.
  explicit Stack(const std::string& name) : Stack{nullptr, name} {}
  Stack(const Runtime& runtime, const std::string& name) : Stack{runtime.get(), name} {}

  [[nodiscard]] uint64_t size() const { return weir_size(get()); }
  [[nodiscard]] uint64_t alignment() const { return weir_alignment(get()); }
  void set_timeout(std::chrono::nanoseconds timeout) const { weir_set_timeout(get(), timeout.count()); }

  [[nodiscard]] int64_t read(std::span<std::byte> data, uint64_t offset) const {
    return weir_read(get(), data.data(), data.size(), offset);
  }
  [[nodiscard]] int64_t write(std::span<const std::byte> data, uint64_t offset) const {
    return weir_write(get(), data.data(), data.size(), offset);
  }
  [[nodiscard]] int flush() const { return weir_flush(get()); }
  [[nodiscard]] int discard(uint64_t size, uint64_t offset) const { return weir_discard(get(), size, offset); }

  /// Throws if the stack refuses.
  [[nodiscard]] Permit ask(weir_op op, const char* path, uint64_t size) const {
    return Permit{detail::opened<weir_permit>([&](auto made) { return weir_ask(get(), op, path, size, made); })};
  }

  [[nodiscard]] weir_stack* get() const { return handle_.get(); }

 protected:
  /// Takes the handle over.
  explicit Stack(weir_stack* handle) : handle_{handle} {}

 private:
  Stack(weir_runtime* runtime, const std::string& name)
      : handle_{detail::opened<weir_stack>([&](auto made) { return weir_open(runtime, name.c_str(), made); })} {}

  detail::Owner<weir_stack, weir_close> handle_;
};

/// The methods throw if the queue has failed or refuses a request. An I/O error comes in the request's completion.
class Queue {
 public:
  Queue(const Stack& stack, uint32_t depth, size_t buffer_size)
      : handle_{detail::opened<weir_queue>(
            [&](auto made) { return weir_queue_open(stack.get(), depth, buffer_size, made); })},
        buffer_{static_cast<std::byte*>(weir_queue_buffer(get())), buffer_size} {}

  [[nodiscard]] std::span<std::byte> buffer() const { return buffer_; }
  [[nodiscard]] int descriptor() const { return detail::checked(weir_queue_descriptor(get())); }

  /// Returns how many of the requests the queue accepted.
  [[nodiscard]] size_t submit(std::span<const weir_request> requests) const {
    return static_cast<size_t>(
        detail::checked(weir_submit(get(), requests.data(), static_cast<uint32_t>(requests.size()))));
  }
  /// Returns the part of `room` that was filled with completions.
  [[nodiscard]] std::span<weir_completion> reap(std::span<weir_completion> room, uint32_t least = 1,
                                                std::chrono::nanoseconds timeout = std::chrono::nanoseconds{
                                                    WEIR_FOREVER}) const {
    const int count = weir_reap(get(), room.data(), least, static_cast<uint32_t>(room.size()), timeout.count());
    return room.first(static_cast<size_t>(detail::checked(count)));
  }

  [[nodiscard]] weir_queue* get() const { return handle_.get(); }

 private:
  detail::Owner<weir_queue, weir_queue_close> handle_;
  std::span<std::byte> buffer_;
};

}  // namespace weir::client
