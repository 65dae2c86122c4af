! Mistakes in OpenACC programs in Fortran, and correct programs that look like them.
module openacc_cases
  implicit none
  integer, parameter :: n = 5000
  type grid
    real(8), allocatable :: a(:), b(:)
  end type
contains

subroutine scale(to, from, queue)
  real(8) :: to(:, :), from(:, :)
  integer :: queue, i, j
  !$acc parallel loop collapse(2) present(to, from) async(queue)
  do j = 1, size(to, 2)
    do i = 1, size(to, 1)
      to(i, j) = 2 * from(i, j)
    end do
  end do
end subroutine

! libgomp sends the descriptor of `u` again for each construct.
subroutine both_read_an_allocatable()
  real(8), allocatable :: u(:, :), v(:, :), w(:, :)
  allocate(u(100, 50), v(100, 50), w(100, 50))
  u = 1
  !$acc data copyin(u) copyout(v, w)
  call scale(v, u, 1)
  call scale(w, u, 2)
  !$acc wait
  !$acc end data
  if (any(nint(v + w) /= 4)) error stop
end subroutine

subroutine halo_is_sent_beside_the_interior()
  real(8), allocatable :: u(:, :), v(:, :)
  integer :: i, j, step
  allocate(u(100, 0:51), v(100, 0:51))
  u = 1
  !$acc data copyin(u) create(v)
  do step = 1, 3
    !$acc parallel loop collapse(2) async(1)
    do j = 2, 49
      do i = 1, 100
        v(i, j) = u(i, j - 1) + u(i, j + 1)
      end do
    end do
    !$acc update self(u(:, 1)) async(2)
    !$acc wait(2)
    u(:, 51) = u(:, 1)
    !$acc update device(u(:, 51)) async(2)
    !$acc parallel loop async(2)
    do i = 1, 100
      v(i, 50) = u(i, 49) + u(i, 51)
    end do
    !$acc wait
  end do
  !$acc end data
end subroutine

subroutine two_reductions_share_a_loop_counter()
  real(8) :: u(n), total, most
  integer :: i
  u = 1; total = 0; most = 0
  !$acc data copyin(u)
  !$acc parallel loop reduction(+: total) async(1)
  do i = 1, n
    total = total + u(i)
  end do
  !$acc kernels async(2)
  do i = 1, n
    most = max(most, u(i))
  end do
  !$acc end kernels
  !$acc wait
  !$acc end data
  if (nint(total + most) /= n + 1) error stop
end subroutine

subroutine unused_component_stays_on_the_host()
  type(grid) :: g
  integer :: i, queue
  allocate(g%a(n), g%b(n))
  !$acc enter data copyin(g)
  !$acc enter data create(g%a)
  do queue = 1, 2
    !$acc parallel loop present(g) async(queue)
    do i = queue, n, 2
      g%a(i) = size(g%b)
    end do
  end do
  !$acc wait
  !$acc exit data copyout(g%a)
  !$acc exit data delete(g)
  if (any(nint(g%a) /= n)) error stop
end subroutine

! check: race: a region reads .* which a region on another queue writes
subroutine one_routine_on_two_queues()
  real(8), allocatable :: u(:, :), v(:, :), w(:, :)
  allocate(u(100, 50), v(100, 50), w(100, 50))
  u = 1
  !$acc data copyin(u) create(v, w) ! [mapped]
  call scale(v, u, 1)
  call scale(w, v, 2)
  !$acc wait
  !$acc end data
end subroutine

! check: overrun: a region wrote up to 800 bytes past the end
subroutine one_column_too_many()
  real(8), allocatable :: u(:, :)
  integer :: i, j
  allocate(u(100, 50))
  !$acc enter data create(u) ! [mapped]
  !$acc parallel loop collapse(2) present(u) ! [region]
  do j = 1, size(u, 2) + 1
    do i = 1, 100
      u(i, j) = 1
    end do
  end do
  !$acc exit data delete(u)
end subroutine

! check@host: unmapped: a region followed the pointer at byte 64 of a block of 128 B to host memory
subroutine one_component_is_forgotten()
  type(grid) :: g
  integer :: i
  allocate(g%a(n), g%b(n))
  g%b = 2
  !$acc enter data copyin(g) ! [mapped]
  !$acc enter data create(g%a)
  !$acc parallel loop present(g) async(1) ! [region]
  do i = 1, n
    g%a(i) = g%b(i) ! [statement]
  end do
  !$acc wait
  !$acc exit data delete(g%a)
  !$acc exit data delete(g)
end subroutine

! check: 1 block never freed
subroutine one_array_is_never_deleted()
  real(8), save :: u(n), v(n)
  !$acc enter data create(u)
  !$acc enter data create(v) ! [from]
  !$acc kernels present(u, v)
  u = 1; v = 2
  !$acc end kernels
  !$acc exit data delete(u)
end subroutine

! check: queue A was never waited for
subroutine the_other_queue_is_waited_for()
  real(8), save :: u(n)
  integer :: i
  !$acc parallel loop create(u) async(2) ! [at]
  do i = 1, n
    u(i) = i
  end do
  !$acc wait(1)
end subroutine

end module

program main
  use openacc_cases
  character(64) :: name
  call get_command_argument(1, name)
  select case (name)
  case ('both_read_an_allocatable')
    call both_read_an_allocatable
  case ('halo_is_sent_beside_the_interior')
    call halo_is_sent_beside_the_interior
  case ('two_reductions_share_a_loop_counter')
    call two_reductions_share_a_loop_counter
  case ('unused_component_stays_on_the_host')
    call unused_component_stays_on_the_host
  case ('one_routine_on_two_queues')
    call one_routine_on_two_queues
  case ('one_column_too_many')
    call one_column_too_many
  case ('one_component_is_forgotten')
    call one_component_is_forgotten
  case ('one_array_is_never_deleted')
    call one_array_is_never_deleted
  case ('the_other_queue_is_waited_for')
    call the_other_queue_is_waited_for
  case default
    error stop 'no such case'
  end select
end program
