# Evaluates an expression graph on one record, where a NumPy call for each node would cost far more than its arithmetic.
#
# Uses: memory.

cimport libc.math as libm

cdef enum StepKind:
    ADD_STEP, SUBTRACT_STEP, MULTIPLY_STEP, DIVIDE_STEP, POWER_STEP, LOG_STEP, EXP_STEP  # as in STEP_OPERATORS
    CONSTANT_STEP, PIECEWISE_STEP, SUMMAND_STEP

cdef tuple STEP_OPERATORS = ("+", "-", "*", "/", "pow", "log", "exp")

cdef struct ProgramStep:
    StepKind kind
    Py_ssize_t first, second  # the registers of the operands
    Py_ssize_t row_count, width  # of `table`
    double* table
    ProgramStep* next_step


cdef inline double evaluate_piecewise(const ProgramStep* step, double x) noexcept nogil:
    """Each row of the table is a piece's origin, and then its coefficients."""
    cdef Py_ssize_t k, middle, low = 0, high = step.row_count
    while high - low > 1:
        middle = (low + high) // 2
        if x >= step.table[middle * step.width]:
            low = middle
        else:
            high = middle
    cdef const double* row = step.table + low * step.width
    cdef double total = 0
    for k in range(step.width - 1, 0, -1):
        total = total * (x - row[0]) + row[k]
    return total


cdef bint run_steps(const ProgramStep* step, double* registers, Py_ssize_t index, double* totals) noexcept nogil:
    """Write each step's result to the next register, from `index`. Return whether all are defined."""
    cdef double first, second, result
    cdef Py_ssize_t k
    while step:
        first, second, result = registers[step.first], registers[step.second], 0
        if step.kind == ADD_STEP:
            result = first + second
        elif step.kind == SUBTRACT_STEP:
            result = first - second
        elif step.kind == MULTIPLY_STEP:
            result = first * second
        elif step.kind == DIVIDE_STEP:
            result = first / second
        elif step.kind == POWER_STEP:
            result = libm.pow(first, second) if first >= 0 else libm.NAN
        elif step.kind == LOG_STEP:
            result = libm.log(first)
        elif step.kind == EXP_STEP:
            result = libm.exp(first)
        elif step.kind == CONSTANT_STEP:
            result = step.table[0]
        elif step.kind == PIECEWISE_STEP:
            result = evaluate_piecewise(step, first)
        elif 0 <= second < step.row_count:
            for k in range(step.width):
                totals[k] += step.table[<Py_ssize_t>second * step.width + k] * first
        else:
            return False
        if not libm.isfinite(result):
            return False
        registers[index], index, step = result, index + 1, step.next_step
    return True


@cython.final
cdef class ExpressionProgram:
    """A sequence of steps. The inputs are the first registers, and each `append_*` returns the index of a new one."""

    cdef Arena arena
    cdef ProgramStep* first_step
    cdef ProgramStep* last_step
    cdef Py_ssize_t input_count, output_count, register_count

    def __cinit__(self, Py_ssize_t input_count, Py_ssize_t output_count):
        if not (0 < input_count < 1 << 30 and 0 < output_count < 1 << 30):
            raise ValueError(f"expected positive counts, not {input_count} inputs and {output_count} outputs")
        self.arena, self.output_count = Arena(), output_count
        self.input_count = self.register_count = input_count

    def append_constant(self, double value):
        return self.append_step(CONSTANT_STEP, 0, 0, [[value]])

    def append_operation(self, str operator, Py_ssize_t first, Py_ssize_t second=0):
        return self.append_step(<StepKind><int>STEP_OPERATORS.index(operator), first, second, [[0]])

    def append_piecewise(self, Py_ssize_t operand, origins, pieces):
        return self.append_step(PIECEWISE_STEP, operand, 0, numpy.column_stack([origins, pieces]))

    def append_summand(self, Py_ssize_t factor, Py_ssize_t code, coef):
        """Add `coef[:, code] * factor` to the outputs."""
        if len(coef) != self.output_count:
            raise ValueError(f"expected {self.output_count} rows of coef, not {len(coef)}")
        self.append_step(SUMMAND_STEP, factor, code, numpy.transpose(coef))

    cdef Py_ssize_t append_step(self, StepKind kind, Py_ssize_t first, Py_ssize_t second, table) except -1:
        cdef Py_ssize_t row_count, width
        row_count, width = numpy.shape(table)
        if not (0 <= first < self.register_count and 0 <= second < self.register_count and row_count and width):
            raise ValueError(f"expected registers below {self.register_count}, and a table that is not empty")
        cdef ProgramStep* step = <ProgramStep*>self.arena.allocate_doubles(sizeof(ProgramStep) // sizeof(double) + 1)
        step[0] = ProgramStep(kind, first, second, row_count, width, NULL, NULL)
        step.table = self.arena.allocate_doubles(row_count * width)
        copy_from_array(step.table, table, row_count * width)
        if self.last_step:
            self.last_step.next_step = step
        else:
            self.first_step = step
        self.last_step, self.register_count = step, self.register_count + 1
        return self.register_count - 1

    def add_summands(self, list totals, list values):
        """Return `totals` plus the summands at the input `values`, or NaNs if any step is undefined."""
        cdef Py_ssize_t i
        cdef Arena scratch = Arena()  # not shared, so that threads can score concurrently
        cdef double* registers = scratch.allocate_doubles(self.register_count + self.output_count)
        cdef double* outputs = registers + self.register_count
        cdef bint is_defined = True
        for i in range(self.output_count):
            outputs[i] = totals[i]
        for i in range(self.input_count):
            registers[i] = values[i]
            is_defined = is_defined and libm.isfinite(registers[i])
        is_defined = is_defined and run_steps(self.first_step, registers, self.input_count, outputs)
        return [outputs[i] if is_defined else libm.NAN for i in range(self.output_count)]
