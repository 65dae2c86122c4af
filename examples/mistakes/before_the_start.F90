! Only the interior of an array is mapped, but the loop also writes the boundary before it.
! check: overrun: a region wrote up to 8 bytes before the start
program before_the_start
  implicit none
  integer, parameter :: n = 1000
#ifdef CORRECTED
  integer, parameter :: first = 0
#else
  integer, parameter :: first = 1
#endif
  real(8), save :: u(0:n)
  integer :: i

  !$omp target enter data map(alloc: u(first:n)) ! [mapped]
  !$omp target teams distribute parallel do map(alloc: u(first:n)) ! [region]
  do i = 0, n
    u(i) = i
  end do
  !$omp target exit data map(from: u(first:n))
end program
