! Mistakes in OpenMP programs in Fortran, and correct programs that look like them.
module openmp_cases
  implicit none
  integer, parameter :: n = 5000
contains

! gfortran drops these dependences, so offmap ignores `nowait` unless it is told otherwise.
subroutine regions_depend_on_each_other()
  real(8), allocatable :: u(:), v(:)
  integer :: i, step
  allocate(u(-1:n), v(-1:n))
  u = 0
  !$omp target data map(u) map(alloc: v)
  do step = 1, 2
    !$omp target teams distribute parallel do nowait depend(in: u) depend(out: v)
    do i = -1, n
      v(i) = u(i) + 1
    end do
    !$omp target teams distribute parallel do nowait depend(in: v) depend(out: u)
    do i = -1, n
      u(i) = v(i)
    end do
  end do
  !$omp taskwait
  !$omp end target data
  if (any(nint(u) /= 2)) error stop
end subroutine

! libgomp never frees the block of the descriptors.
subroutine components_are_entered_and_exited()
  type grid
    real(8), pointer :: a(:), b(:), c(:)
  end type
  type(grid) :: g
  logical :: ran
  allocate(g%a(n), g%b(n), g%c(n))
  !$omp target enter data map(alloc: g%a, g%b, g%c)
  !$omp target map(from: ran)
  ran = .true.
  !$omp end target
  if (.not. ran) error stop
  !$omp target exit data map(release: g%a, g%b, g%c)
end subroutine

! options: --nowait on
! check: race: a nowait region reads .* which a nowait region writes
subroutine regions_lack_a_dependence()
  real(8), allocatable :: u(:), v(:)
  integer :: i
  allocate(u(n), v(n))
  !$omp target data map(alloc: u, v)
  !$omp target teams distribute parallel do nowait depend(out: u) ! [writes]
  do i = 1, n
    u(i) = i
  end do
  !$omp target teams distribute parallel do nowait depend(out: v) ! [reads]
  do i = 1, n
    v(i) = u(i)
  end do
  !$omp taskwait
  !$omp end target data
end subroutine

! check@host: unmapped: a region followed the pointer at byte 0 of .* to host memory
subroutine pointer_component_is_forgotten()
  type grid
    real(8), pointer :: cells(:)
  end type
  type(grid) :: g
  integer :: i
  allocate(g%cells(n))
  !$omp target enter data map(to: g) ! [mapped]
  !$omp target teams distribute parallel do ! [region]
  do i = 1, n
    g%cells(i) = i ! [statement]
  end do
  !$omp target exit data map(delete: g)
end subroutine

end module

program main
  use openmp_cases
  character(64) :: name
  call get_command_argument(1, name)
  select case (name)
  case ('regions_depend_on_each_other')
    call regions_depend_on_each_other
  case ('regions_lack_a_dependence')
    call regions_lack_a_dependence
  case ('pointer_component_is_forgotten')
    call pointer_component_is_forgotten
  case ('components_are_entered_and_exited')
    call components_are_entered_and_exited
  case default
    error stop 'no such case'
  end select
end program
