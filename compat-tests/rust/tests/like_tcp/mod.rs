mod blocking;
mod processes;
mod tasks;
mod tasks_under_load;
