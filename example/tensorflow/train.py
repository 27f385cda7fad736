"""Linear regression with TensorFlow's MultiWorkerMirroredStrategy."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
task = strategy.cluster_resolver
replicas = strategy.num_replicas_in_sync

with strategy.scope():
    weights = tf.Variable(tf.zeros([4, 1]), aggregation=tf.VariableAggregation.MEAN)


def step() -> None:
    inputs = tf.random.normal([32, 4])
    targets = inputs @ tf.constant([[2.0], [-3.0], [0.5], [1.0]])
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(inputs @ weights - targets))
    weights.assign_sub(0.05 * tape.gradient(loss, weights))


train = tf.function(lambda: strategy.run(step))
for _ in range(150):
    train()
print(f"{task.task_type} {task.task_id} of {replicas} replicas learned", *(f"{w:.2f}" for w in weights.numpy().flat))
