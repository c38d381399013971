// Streams, futures with timeouts and exceptions, under MPI_THREAD_MULTIPLE. It waits halfway for the file
// "go".
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <mpi.h>
#include <thread>

using namespace std::chrono_literals;

int main(int argc, char **argv)
{
    int level, rank;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    std::ofstream text(rank == 0 ? "text" : "/dev/null");
    long total = 1;
    for (int step = 1; step <= 1000; step++) {
        auto sum = std::async(std::launch::async, [&] {
            long part = (total * step + rank) % 9973, result;
            MPI_Allreduce(&part, &result, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
            if (step == 500 && rank == 0)
                std::cout << "halfway" << std::endl;
            while (step == 500 && !std::filesystem::exists("go"))
                std::this_thread::sleep_until(std::chrono::steady_clock::now() + 5ms);
            throw result;
        });
        while (sum.wait_for(10ms) != std::future_status::ready)
            continue;
        try {
            sum.get();
        } catch (long result) {
            text << step << ' ' << (total = result) << '\n';
        }
        if (rank == 0)
            std::ofstream("binary", std::ios::app | std::ios::binary).put(char(total));
    }
    return MPI_Finalize();
}
