def busiest(rows, names=("forward", "aten::addmm", "aten::mm")):
    for row in rows:
        if row.key in names:
            yield row.key, row.count, max(row.cpu_time_total, row.cuda_time_total) / 1000
