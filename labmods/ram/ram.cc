#include <weir/device.hpp>
#include <weir/module.hpp>

namespace weir::labmods {

struct Ram {
  static constexpr auto name = "ram";
  static constexpr auto help = "A block device in the runtime's memory, lost when it is unmounted";
  static constexpr auto takes = Kind::block;
  static constexpr auto role = Role::driver;

  struct Options {
    Located<Bytes> size;
    static constexpr auto fields = std::tuple{required_field("size", &Options::size, "The device's size")};
  };

  static Result<> configure(const Options& wanted, Setup& /*setup*/) { return MemoryDevice::check_size(wanted.size); }
  Result<> start(Executor& /*executor*/) { return memory.open(options.size.value); }
  [[nodiscard]] Geometry geometry() const { return {.size = options.size.value}; }

  Verdict submit(Request& request, Context& /*context*/) const {
    if (const int error = geometry().check(request); error != 0) return done(error);
    return request.size > MemoryDevice::largest_quick_copy ? compute() : work(request);
  }
  [[nodiscard]] Verdict work(const Request& request) const { return done(memory.carry_out(request)); }

  Options options;
  MemoryDevice memory;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Ram)
