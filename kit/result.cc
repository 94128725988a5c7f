#include <cerrno>
#include <system_error>
#include <weir/result.hpp>
#include <weir/text.hpp>

namespace weir {

std::string Error::text() const {
  std::string place = printable(file);
  if (where.line != 0) {
    if (!place.empty()) place += ':';
    place += std::to_string(where.line) + ':' + std::to_string(where.column);
  }
  return place.empty() ? printable(message) : place + ": " + printable(message);
}

std::string Error::text_as_warning() const { return Error{"warning: " + message, fault, where, file}.text(); }

Failure fail(std::string message, Fault fault) { return Failure{Error{std::move(message), fault}}; }

Failure bad_input(Position where, std::string message) {
  return Failure{Error{std::move(message), Fault::bad_input, where}};
}

Failure detail::propagate(Error& error) { return Failure{std::move(error)}; }

Failure system_failure(std::string_view action) {
  const int number = errno;
  return fail(std::string{action} + ": " + std::generic_category().message(number),
              number == EACCES || number == EPERM ? Fault::denied : Fault::failed);
}

}  // namespace weir
