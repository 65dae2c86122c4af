! Heat conduction in a periodic cube, in OpenMP, with a conductivity that depends on the temperature.
! Usage: conduction [BYTES], with sizes as in sizes.h.
module conduction_steps
  use, intrinsic :: iso_fortran_env, only: real64
  implicit none
  ! The temperature repeats after this many cells, so the host can find the answer on one tile.
  integer, parameter :: period = 16
  real(real64), parameter :: pi = acos(-1.0_real64)

contains

  subroutine initialise(n, t, offloaded)
    integer, value :: n
    real(real64) :: t(0:, 0:, 0:)
    logical, value :: offloaded
    real(real64) :: angle(3)
    integer :: i, j, k

    !$omp target teams distribute parallel do collapse(3) private(angle) if(target: offloaded)
    do k = 1, n
      do j = 1, n
        do i = 1, n
          angle = 2 * pi * mod([i, j, k], period) / period
          t(i, j, k) = 1 + 0.4_real64 * sin(angle(1)) * cos(angle(2) + angle(3))
        end do
      end do
    end do
  end subroutine

  subroutine step(n, old, new, conductivity, offloaded)
    integer, value :: n
    real(real64), dimension(0:n + 1, 0:n + 1, 0:n + 1) :: old, new, conductivity
    logical, value :: offloaded
    real(real64) :: largest, dt, around(6), faces(6)
    integer :: i, j, k

    !$omp target teams distribute parallel do collapse(2) if(target: offloaded)
    do j = 1, n
      do i = 1, n
        old(0, i, j) = old(n, i, j)
        old(n + 1, i, j) = old(1, i, j)
        old(i, 0, j) = old(i, n, j)
        old(i, n + 1, j) = old(i, 1, j)
        old(i, j, 0) = old(i, j, n)
        old(i, j, n + 1) = old(i, j, 1)
      end do
    end do

    largest = 0
    !$omp target teams distribute parallel do collapse(3) reduction(max:largest) if(target: offloaded)
    do k = 0, n + 1
      do j = 0, n + 1
        do i = 0, n + 1
          ! The halo's edges hold nothing.
          if (count([i, j, k] == 0 .or. [i, j, k] > n) > 1) cycle
          conductivity(i, j, k) = old(i, j, k)**2 * sqrt(old(i, j, k))
          largest = max(largest, conductivity(i, j, k))
        end do
      end do
    end do
    dt = 0.15_real64 / largest

    !$omp target teams distribute parallel do simd collapse(3) private(around, faces) if(target: offloaded)
    do k = 1, n
      do j = 1, n
        do i = 1, n
          around = [old(i - 1, j, k), old(i + 1, j, k), old(i, j - 1, k), old(i, j + 1, k), old(i, j, k - 1), old(i, j, k + 1)]
          faces = [conductivity(i - 1, j, k), conductivity(i + 1, j, k), conductivity(i, j - 1, k), &
                   conductivity(i, j + 1, k), conductivity(i, j, k - 1), conductivity(i, j, k + 1)]
          faces = 2 * faces * conductivity(i, j, k) / (faces + conductivity(i, j, k))
          new(i, j, k) = old(i, j, k) + dt * sum(faces * (around - old(i, j, k)))
        end do
      end do
    end do
  end subroutine

  subroutine evolve(n, steps, t, spare, conductivity, offloaded)
    integer, value :: n, steps
    real(real64), dimension(0:n + 1, 0:n + 1, 0:n + 1) :: t, spare, conductivity
    logical, value :: offloaded
    integer :: s

    call initialise(n, t, offloaded)
    do s = 1, steps / 2
      call step(n, t, spare, conductivity, offloaded)
      call step(n, spare, t, conductivity, offloaded)
    end do
  end subroutine

  ! Stops unless the heat is conserved and every cell agrees with the tile.
  subroutine verify(n, t, tile)
    integer, value :: n
    real(real64) :: t(0:n + 1, 0:n + 1, 0:n + 1), tile(0:period + 1, 0:period + 1, 0:period + 1), heat, distance
    integer :: i, j, k

    heat = 0
    distance = 0
    !$omp target teams distribute parallel do collapse(3) reduction(+:heat) reduction(max:distance) map(to:tile)
    do k = 1, n
      do j = 1, n
        do i = 1, n
          heat = heat + t(i, j, k)
          distance = max(distance, abs(t(i, j, k) - tile(mod(i - 1, period) + 1, mod(j - 1, period) + 1, mod(k - 1, period) + 1)))
        end do
      end do
    end do
    heat = heat / real(n, real64)**3
    if (abs(heat - 1) < 1e-9_real64 .and. distance < 1e-12_real64) return
    print '(a, es22.15, a, es9.2)', 'conduction: mean temperature ', heat, ', distance from the host''s answer ', distance
    stop 1
  end subroutine

end module

program conduction
  use, intrinsic :: iso_fortran_env, only: int64
  use conduction_steps
  use omp_lib
  implicit none
  character(32) :: argument
  integer(int64) :: bytes
  integer :: round, status
  real(real64) :: took(0:5)

  if (omp_get_num_devices() == 0) then
    print '(a)', 'no offload device: nothing measured'
    stop 77
  end if
  if (command_argument_count() == 0) then
    do round = 0, 5
      took(round) = simulate(48, 20)
    end do
    print '(a, f19.2, a)', 'conduction_small', median(took(1:5)), ' ms'
  else
    call get_command_argument(1, argument)
    read (argument, *, iostat=status) bytes
    if (status /= 0 .or. bytes < 2**20) error stop 'usage: conduction [BYTES], with BYTES at least 1048576'
    took(0) = simulate(period, 2)
    took(1) = simulate(int((bytes / 24.0_real64)**(1.0_real64 / 3)) / period * period, 6)
    print '(a, f19.2, a)', 'conduction_large', took(1), ' ms'
  end if

contains

  ! Returns milliseconds, allocation included.
  real(real64) function simulate(n, steps)
    integer, intent(in) :: n, steps
    real(real64), allocatable :: t(:, :, :), spare(:, :, :), conductivity(:, :, :), tiles(:, :, :, :)
    real(real64) :: start

    allocate (tiles(0:period + 1, 0:period + 1, 0:period + 1, 3))
    call evolve(period, steps, tiles(:, :, :, 1), tiles(:, :, :, 2), tiles(:, :, :, 3), .false.)
    allocate (t(0:n + 1, 0:n + 1, 0:n + 1), spare(0:n + 1, 0:n + 1, 0:n + 1), conductivity(0:n + 1, 0:n + 1, 0:n + 1))
    start = omp_get_wtime()
    !$omp target data map(alloc:t, spare, conductivity)
    call evolve(n, steps, t, spare, conductivity, .true.)
    simulate = 1e3_real64 * (omp_get_wtime() - start)
    call verify(n, t, tiles(:, :, :, 1))
    !$omp end target data
  end function

  real(real64) function median(values)
    real(real64), intent(in) :: values(:)
    integer :: i

    median = minval(values, mask=[(2 * count(values <= values(i)) > size(values), i=1, size(values))])
  end function

end program
