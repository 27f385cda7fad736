"""Linear regression with TensorFlow's ParameterServerStrategy. Every role runs this script."""

import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if resolver.task_type != "chief":
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc").join()

strategy = tf.distribute.ParameterServerStrategy(resolver)
with strategy.scope():
    weights = tf.Variable(tf.zeros([4, 1]))


@tf.function
def step() -> None:
    inputs = tf.random.normal([32, 4])
    targets = inputs @ tf.constant([[2.0], [-3.0], [0.5], [1.0]])
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(inputs @ weights - targets))
    weights.assign_sub(0.05 * tape.gradient(loss, weights))


coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
for _ in range(150):
    coordinator.schedule(step)
coordinator.join()
print("the chief learned", *(f"{w:.2f}" for w in weights.numpy().flat))
